#include "tests/programs/model/workload.h"

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))

static _Thread_local volatile unsigned sink;

OPAQUE unsigned leaf(unsigned value)
{
    return value * 2654435761U >> 7;
}

OPAQUE void spin(unsigned calls)
{
    for (unsigned i = 0; i < calls; i++)
        sink = leaf(i) % 3 ? i : leaf(sink);
}

OPAQUE static void recurse(unsigned depth, jmp_buf *escape)
{
    if (depth)
        recurse(depth - 1, escape);
    else if (escape)
        longjmp(*escape, 1);
    sink++;
}

OPAQUE static void jump_out(void)
{
    jmp_buf escape;
    if (!setjmp(escape))
        recurse(5, &escape);
}

static int compare(const void *left, const void *right)
{
    return (int)*(const unsigned *)left - (int)*(const unsigned *)right;
}

OPAQUE static void sort(unsigned seed)
{
    unsigned values[64];
    void *start = values;
    size_t size = sizeof values;
    __asm__ volatile("rep stosb" : "+D"(start), "+c"(size) : "a"(0) : "memory");
    for (unsigned i = 0; i < 64; i++)
        values[i] = leaf(seed + i);
    qsort(values, 64, sizeof *values, compare);
}

static void on_signal(int number)
{
    sink = leaf((unsigned)number);
}

void run_workload(unsigned rounds)
{
    signal(SIGUSR1, on_signal);
    for (unsigned round = 0; round < rounds; round++) {
        sort(round);
        recurse(100, NULL);
        jump_out();
        spin(200);
        if (round % 4 == 0)
            raise(SIGUSR1);
        if (round % 16 == 0)
            usleep(200);
    }
}
