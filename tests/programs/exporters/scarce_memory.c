/* Preloaded, refuses one in a few hundred of the allocations made outside the main thread. */
#include <stdbool.h>
#include <stddef.h>
#include <unistd.h>

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size),
    *__libc_realloc(void *old, size_t size);

static bool is_refused(void)
{
    static __thread unsigned long state;
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    return (state >> 33) % 300 == 0 && gettid() != getpid();
}

void *malloc(size_t size)
{
    return is_refused() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return is_refused() ? NULL : __libc_realloc(old, size);
}
