/* A program to record, whose calls are known: recorded ROUNDS [thread | PLUGIN...]
 * Each round calls `work` once, `descend` DEPTH + 1 times and `leaf` LEAVES times. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEPTH 4
#define LEAVES 200

static volatile int sink;
static int rounds;

static __attribute__((noinline)) void leaf(int value)
{
    for (int i = 0; i < value % 7; i++)
        sink++;
}

static void (*volatile indirect)(int) = leaf;

/* The system call lets a context switch fall deep inside the stack. */
static __attribute__((noinline)) void descend(int depth)
{
    if (depth) {
        descend(depth - 1);
    } else {
        for (int i = 0; i < LEAVES; i++)
            indirect(i);
        sink += getppid();
    }
    sink++;
}

static __attribute__((noinline)) void work(void)
{
    descend(DEPTH);
    sink++;
}

static __attribute__((noinline)) void *serve(void *unused)
{
    for (int i = 0; i < rounds; i++)
        work();
    return unused;
}

static int run_plugin(const char *path)
{
    void *plugin = dlopen(path, RTLD_NOW);
    void (*run)(int) = plugin ? (void (*)(int))dlsym(plugin, "run") : NULL;
    if (!run)
        return 1;
    run(rounds);
    printf("%p\n", (void *)run);
    return dlclose(plugin);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1;
    serve(NULL);
    if (argc > 2 && strcmp(argv[2], "thread") == 0)
        return pthread_create(&thread, NULL, serve, NULL) || pthread_join(thread, NULL);
    for (int i = 2; i < argc; i++)
        if (run_plugin(argv[i]))
            return 1;
    return 0;
}
