#include "tests/model/tool/base.h"

#include "tests/model/tool/valgrind_core.h"

#include <fcntl.h>
#include <pub_tool_aspacehl.h>

enum {
    EXIT_SETUP = 125
};

struct settings settings;
struct profile profile;

long kernel_call(long number, const uint64_t arguments[6])
{
    register uint64_t r10 __asm__("r10") = arguments[3];
    register uint64_t r8 __asm__("r8") = arguments[4];
    register uint64_t r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

void *allocate(size_t size)
{
    return VG_(calloc)("ptmodel", 1, size);
}

bool client_can_read(uint64_t address, size_t size)
{
    return address + size >= address && VG_(am_is_valid_for_client)(address, size, VKI_PROT_READ);
}

bool client_can_write(uint64_t address, size_t size)
{
    return address + size >= address && VG_(am_is_valid_for_client)(address, size, VKI_PROT_WRITE);
}

bool client_string(char *text, size_t capacity, uint64_t address)
{
    for (size_t i = 0; i < capacity; i++) {
        if ((i == 0 || (address + i) % PAGE == 0) && !client_can_read(address + i, 1))
            return false;
        text[i] = *(const char *)(address + i);
        if (!text[i])
            return true;
    }
    return false;
}

void client_code_files(void (*visit)(const NSegment *segment, void *context), void *context)
{
    Int count;
    Addr *starts = VG_(get_segment_starts)(SkFileC, &count);
    for (Int i = 0; i < count; i++) {
        const NSegment *segment = VG_(am_find_nsegment)(starts[i]);
        if (segment->hasX)
            visit(segment, context);
    }
    VG_(free)(starts);
}

uint32_t random_below(uint32_t bound)
{
    static UInt seed = 1;
    return (uint32_t)((uint64_t)VG_(random)(&seed) * bound >> 32);
}

int not_modelled(const char *what)
{
    VG_(printf)("ptmodel: not modelled: %s\n", what);
    return -EOPNOTSUPP;
}

int output_open(const char *path, int flags)
{
    long fd = KERNEL(open, ADDRESS(path), (uint64_t)(O_WRONLY | flags));
    if (fd < 0) {
        VG_(printf)("ptmodel: cannot write %s: errno %ld\n", path, -fd);
        VG_(exit)(EXIT_SETUP);
    }
    return VG_(safe_fd)((int)fd);
}

void output_write(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        long written = KERNEL(write, (uint64_t)fd, ADDRESS(bytes) + done, size - done);
        if (written <= 0) {
            VG_(printf)
            ("ptmodel: cannot write its output: errno %ld; is the disk full?\n", -written);
            VG_(exit)(EXIT_SETUP);
        }
        done += (size_t)written;
    }
}
