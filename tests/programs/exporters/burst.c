/* On its first input, handles made-up requests on a thread called "busy" for a moment. Then rests,
 * so that a slow test doesn't keep a core busy. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define BUSY_NS 400000000L

__attribute__((noipa)) static void step(void)
{
    for (volatile int round = 0; round < 300; round++)
        continue;
}

__attribute__((noipa)) static int handle_request(int steps)
{
    for (int i = 0; i < steps; i++)
        step();
    return steps % 40 + 1;
}

static void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "busy");
    for (struct timespec used = { 0 }; !used.tv_sec && used.tv_nsec < BUSY_NS;) {
        for (int request = 0, steps = 1; request < 200; request++)
            steps = handle_request(steps);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    while (getchar() != EOF)
        continue;
    return unused;
}

int main(void)
{
    pthread_t thread;
    return getchar() == EOF || pthread_create(&thread, NULL, work, NULL) != 0 ||
           pthread_join(thread, NULL) != 0;
}
