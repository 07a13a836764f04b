/* Memory that a library maps for itself, as libunwind does for its pools. The image forgets such
 * mappings, so they end with the heap and, like it, aren't inherited. They stay outside its limit:
 * they are a few pages, and libunwind aborts when it gets none. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/runtime/internal.h"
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

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

PTA_OVERRIDE void *mmap(void *address, size_t size, int protection, int flags, int file,
                        off_t offset)
{
    /* The same function under its other name, which is still libc's. */
    void *start = mmap64(address, size, protection, flags, file, offset);
    if (start != MAP_FAILED && pta_runtime_link && !address &&
        flags == (MAP_PRIVATE | MAP_ANONYMOUS))
        remember(start, size);
    return start;
}

PTA_OVERRIDE int munmap(void *start, size_t size)
{
    for (size_t i = 0; i < PTA_COUNT(mappings); i++)
        if (mappings[i].start == start)
            mappings[i].start = NULL;
    return (int)syscall(SYS_munmap, start, size);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

void pta_mappings_close(void)
{
    for (size_t i = 0; i < PTA_COUNT(mappings); i++)
        if (mappings[i].start)
            munmap(mappings[i].start, mappings[i].size);
}
