/* On its first input, handles made-up requests on a thread called "busy" for a moment. Then it
 * rests, so that a slow test doesn't keep a core busy, and makes one slow request for each further
 * byte. */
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

__attribute__((noipa)) static int slow_request(void)
{
    for (int i = 0; i < 500; i++)
        handle_request(40);
    return nanosleep(&(struct timespec){ 0, 20000000 }, NULL) + 1;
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
        slow_request();
    return unused;
}

int main(void)
{
    pthread_t thread;
    return getchar() == EOF || pthread_create(&thread, NULL, work, NULL) != 0 ||
           pthread_join(thread, NULL) != 0;
}
