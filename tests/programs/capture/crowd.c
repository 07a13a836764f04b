/* Many threads, on commands read from its input; it answers each with "done".
 *   keep N    start N threads that work for a moment every second
 *   doze N    the same, for a much shorter moment
 *   churn N   run N short threads, a few at a time */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AT_A_TIME 4

static _Atomic unsigned resident_rounds;

__attribute__((noipa)) static void compute(unsigned rounds)
{
    for (volatile unsigned i = 0; i < rounds; i++)
        ;
}

static void *resident(void *number)
{
    for (usleep((unsigned)(unsigned long)number % 1000 * 1000);; sleep(1))
        compute(resident_rounds);
    return NULL;
}

static void *visitor(void *unused)
{
    compute(20000);
    return unused;
}

static int churn(long count, const pthread_attr_t *attributes)
{
    pthread_t threads[AT_A_TIME];
    for (long i = 0; i < count + AT_A_TIME; i++) {
        if (i >= AT_A_TIME)
            pthread_join(threads[i % AT_A_TIME], NULL);
        if (i < count && pthread_create(&threads[i % AT_A_TIME], attributes, visitor, NULL) != 0)
            return -1;
    }
    return 0;
}

static int keep(long count, const pthread_attr_t *attributes)
{
    pthread_t thread;
    for (long i = 0; i < count; i++)
        if (pthread_create(&thread, attributes, resident, (void *)i) != 0)
            return -1;
    return 0;
}

int main(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 65536);
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        long count = strtol(line + strcspn(line, " "), NULL, 10);
        if (line[0] != 'c')
            resident_rounds = line[0] == 'k' ? 300000 : 10000;
        puts((line[0] == 'c' ? churn : keep)(count, &attributes) == 0 ? "done" : "failed");
    }
    return 0;
}
