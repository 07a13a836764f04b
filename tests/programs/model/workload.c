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

/* The branches that only hand-written assembly uses. */
OPAQUE static void count_down(unsigned long count)
{
    __asm__ volatile("jrcxz 2f; 1: nop; loop 1b; 2: mov $1, %%ecx; jrcxz 3f; nop; 3: xor %%ecx, "
                     "%%ecx; jrcxz 4f; nop; 4:"
                     : "+c"(count)
                     :
                     : "cc");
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
        count_down(round % 3);
        spin(200);
        if (round % 4 == 0)
            raise(SIGUSR1);
        if (round % 16 == 0)
            usleep(200);
    }
}
