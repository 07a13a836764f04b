/* Makes pseudo-random trees of calls, on commands read from its input. It answers each in a line.
 *   work THREADS ROUNDS PAUSE   on the main thread and THREADS new ones; PAUSE is in microseconds
 *   load PATH NAME              dlopen, call NAME at once, and dlclose; answers with its address */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

enum {
    MAX_THREADS = 8,
    TREE_DEPTH = 6
};

static unsigned rounds, pause_us;
static _Thread_local uint64_t seed;

static inline __attribute__((always_inline)) unsigned roll(unsigned sides)
{
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(seed >> 33) % sides;
}

/* Many branches for few calls, so that rings fill while the truth stays small. */
OPAQUE static void work_leaf(unsigned depth)
{
    for (volatile unsigned i = roll(1000) + depth; i; i--)
        ;
}

static void work_pick(unsigned depth);

OPAQUE static void work_once(unsigned depth)
{
    work_pick(depth - 1);
}

OPAQUE static void work_twice(unsigned depth)
{
    work_pick(depth - 1);
    work_pick(depth - 1);
}

OPAQUE static void work_pick(unsigned depth)
{
    static void (*const steps[])(unsigned) = { work_leaf, work_once, work_twice, work_twice };
    steps[depth ? roll(4) : 0](depth);
}

OPAQUE static void *work_rounds(void *unused)
{
    seed += (uint64_t)gettid();
    for (unsigned i = 0; i < rounds; i++) {
        work_twice(TREE_DEPTH);
        if (pause_us)
            usleep(pause_us);
    }
    return unused;
}

static void work(char *arguments)
{
    pthread_t threads[MAX_THREADS];
    unsigned long count = strtoul(arguments, &arguments, 10) % MAX_THREADS;
    rounds = (unsigned)strtoul(arguments, &arguments, 10);
    pause_us = (unsigned)strtoul(arguments, NULL, 10);
    for (unsigned i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work_rounds, NULL);
    work_rounds(NULL);
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    puts("done");
}

static void load(char *arguments)
{
    const char *path = strtok(arguments, " "), *name = strtok(NULL, "\n");
    void *library = dlopen(path, RTLD_NOW);
    void (*entry)(void) = library ? (void (*)(void))dlsym(library, name) : NULL;
    if (!entry)
        exit(1);
    entry();
    dlclose(library);
    printf("%p\n", (void *)entry);
}

int main(void)
{
    for (char line[4096]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (strncmp(line, "work ", 5) == 0)
            work(line + 5);
        else if (strncmp(line, "load ", 5) == 0)
            load(line + 5);
    }
    return 0;
}
