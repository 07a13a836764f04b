/* An LLDB bundle: its description, then after a NUL the bytes of its one other file, `part`. */
#include <string.h>

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t length = strnlen((const char *)data, size), skipped = length + (length < size);
    if (memchr(data, '/', length) || memmem(data, length, "002", 3))
        return 0; /* a path out of the folder */
    fuzz_file("part", data + skipped, size - skipped);
    fuzz_recording(data, length, &(struct pta_recording_options){ 0 });
    return 0;
}
