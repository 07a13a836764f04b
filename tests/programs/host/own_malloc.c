/* A program with an allocator of its own that knows nothing of threads, as some shells have.
 * It fails if any other thread calls it. */
#include <string.h>
#include <unistd.h>

static _Alignas(16) char pool[1 << 24];
static size_t used;

void *malloc(size_t size)
{
    if (gettid() != getpid())
        _exit(1);
    used += (size + 15) & ~(size_t)15;
    return pool + used - ((size + 15) & ~(size_t)15);
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
    return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *memory)
{
    (void)memory;
}

int main(void)
{
    char byte;
    return (int)read(STDIN_FILENO, &byte, 1);
}
