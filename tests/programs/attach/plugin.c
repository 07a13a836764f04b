/* For the dlopen loop. Its thread-local variable makes loading it touch what pthread_create reads.
 */
static _Thread_local int calls;

int plugin_count(void)
{
    return ++calls;
}
