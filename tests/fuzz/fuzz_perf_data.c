/* A whole perf.data, from its header to its calls. */
#include <string.h>

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && data[0] == 'P' && !memmem(data, size, "..", 2))
        fuzz_recording(data, size,
                       &(struct pta_recording_options){ .symfs = fuzz_folder(),
                                                        .spool_folder = fuzz_folder() });
    return 0;
}
