/* Memory that a library maps for itself, as libunwind does for its pools. The image forgets such
 * mappings, so they end with the heap and, like it, aren't inherited. They stay outside its limit:
 * they are a few pages, and libunwind aborts when it gets none. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/runtime/internal.h"
#include "agent/timer/raw.h"
#include "decode/base/util.h"

static struct {
    void *_Atomic start;
    size_t size;
} mappings[256];

static void remember(void *start, size_t size)
{
    madvise(start, size, MADV_DONTFORK);
    for (size_t i = 0; i < PTA_COUNT(mappings); i++)
        if (atomic_compare_exchange_strong(&mappings[i].start, &(void *){ NULL }, start)) {
            mappings[i].size = size;
            return;
        }
}

static void forget(void *start)
{
    for (size_t i = 0; i < PTA_COUNT(mappings); i++)
        if (mappings[i].start == start)
            mappings[i].start = NULL;
}

/* Declared with fixed arguments, which x86-64 passes just as it does variable ones. */
PTA_OVERRIDE long pta_syscall(long number, long a, long b, long c, long d, long e,
                              long f) __asm__("syscall");

/* libunwind 1.8 maps its pools this way. */
long pta_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYS_munmap)
        forget((void *)a);
    long result = pta_raw_to_libc(pta_raw_call(number, a, b, c, d, e, f));
    if (number == SYS_mmap && result != -1 && pta_runtime_link && !a &&
        (int)d == (MAP_PRIVATE | MAP_ANONYMOUS))
        remember((void *)result, (size_t)b);
    return result;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

PTA_OVERRIDE void *mmap(void *address, size_t size, int protection, int flags, int file,
                        off_t offset)
{
    return (void *)pta_syscall(SYS_mmap, (long)address, (long)size, protection, flags, file,
                               offset);
}

PTA_OVERRIDE int munmap(void *start, size_t size)
{
    return (int)pta_syscall(SYS_munmap, (long)start, (long)size, 0, 0, 0, 0);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

void pta_mappings_close(void)
{
    for (size_t i = 0; i < PTA_COUNT(mappings); i++)
        if (mappings[i].start)
            munmap(mappings[i].start, mappings[i].size);
}
