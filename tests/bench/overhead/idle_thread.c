/* Preloaded, it starts a thread that does nothing. glibc then stops taking its shortcuts for
 * programs with one thread, as it does beside the agent. */
#include <pthread.h>
#include <unistd.h>

static void *sleep_for_good(void *unused)
{
    for (;;)
        pause();
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, sleep_for_good, NULL);
}
