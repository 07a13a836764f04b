/* Built twice, with different code and names, to be loaded at the same address in turn. */
static volatile int sink;

static __attribute__((noinline)) void STEP(void)
{
    sink++;
}

void run(int rounds)
{
    for (int i = 0; i < rounds; i++) {
        STEP();
#ifdef TWICE
        STEP();
#endif
    }
}
