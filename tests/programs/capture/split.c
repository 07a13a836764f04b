/* Spends three quarters of its CPU time in `major` and a quarter in `minor`, on a thread named by
 * each argument or else on its main thread. Prints the TSC at its start and for each input line,
 * and ends with its input. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

static unsigned long next(unsigned long value)
{
    return value * 6364136223846793005UL + 1442695040888963407UL;
}

__attribute__((noipa)) static unsigned long spin(unsigned long value, unsigned rounds)
{
    while (rounds--)
        value = next(value);
    return value;
}

__attribute__((noipa)) static unsigned long major(unsigned long value, unsigned rounds)
{
    return spin(value, 3 * rounds) + 1;
}

__attribute__((noipa)) static unsigned long minor(unsigned long value, unsigned rounds)
{
    return spin(value, rounds) + 2;
}

static void *work(void *name)
{
    if (name)
        pthread_setname_np(pthread_self(), name);
    /* Rounds of uneven length never fall into step with the samples. */
    for (unsigned long value = 1;;) {
        unsigned rounds = 1000 + (unsigned)(value >> 52);
        value = minor(major(value, rounds), rounds);
    }
    return NULL;
}

static void *answer(void *unused)
{
    for (int letter = '\n'; letter != EOF; letter = getchar())
        if (letter == '\n' && (printf("%llu\n", __rdtsc()) < 0 || fflush(stdout) != 0))
            break;
    exit(0);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    printf("%llu\n", __rdtsc());
    for (int i = 1; i < argc; i++)
        pthread_create(&thread, NULL, work, argv[i]);
    if (argc > 1)
        answer(NULL);
    pthread_create(&thread, NULL, answer, NULL);
    return work(NULL) != NULL;
}
