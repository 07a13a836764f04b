/* Built twice under different names, so that one library can take the other's addresses. */
static volatile unsigned sink;

__attribute__((noipa)) void INNER(void)
{
    sink++;
}

void ENTRY(void)
{
    for (int i = 0; i < 3; i++)
        INNER();
}
