/* Programs that do what is hard on an agent, and print what they saw. The test runs each with and
 * without the agent, in a folder of its own, and compares. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "decode/base/now.h"

#define NOBODY 65534

struct host_case {
    const char *name;
    void (*run)(void);
    struct host_case *next;
};

extern struct host_case *host_cases;
extern char **case_arguments; /* after the case's name */

#define CASE(title)                                              \
    static void title(void);                                     \
    __attribute__((constructor)) static void add_##title(void)   \
    {                                                            \
        static struct host_case entry = { #title, title, NULL }; \
        entry.next = host_cases;                                 \
        host_cases = &entry;                                     \
    }                                                            \
    static void title(void)

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
_Noreturn void check_failed(const char *text, const char *file, int line);

/* Each makes a folder with its own name, and works until the test answers with NAME.done, which
 * it does once the agent has shown that function. So they need no descriptor and no signal. */
void work_before(void);
void work_after(void);
/* The same, busy or idle, where the test does something else. */
void work_as(const char *name);
void meet(const char *name);

/* How many times to repeat: the model is far slower than a CPU. */
int rounds(int usual);
void burn(uint64_t cpu_ns);
pthread_t spawn(void *(*run)(void *), void *argument);
/* A thread that is busy until stop_burning. */
void start_burning(void);
void stop_burning(void);
/* The wait status of a forked child that calls `run` and exits. */
int in_child(void (*run)(void));
/* Prints descriptors, signal actions, the mask and what is pending. */
void describe_process(void);
/* Starts this program again with another case. */
_Noreturn void become(const char *name);
