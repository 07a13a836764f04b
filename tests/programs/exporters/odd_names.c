/* Spins in a function and on a thread whose names hold quotes, markup and invalid UTF-8; the
 * thread's has a newline too. Ends with its input. */
#include <pthread.h>
#include <stdio.h>

void odd(void) __asm__("\"<script>window.hacked=1</script>'\xff&\"");

__attribute__((noipa)) void odd(void)
{
    for (volatile int round = 0; round < 100000; round++)
        continue;
}

static void *work(void *unused)
{
    pthread_setname_np(pthread_self(), "<script>\"\\\n\xff");
    for (;;)
        odd();
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    while (getchar() != EOF)
        continue;
    return 0;
}
