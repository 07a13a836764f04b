/* Two bytes of length, that much raw trace, and the trace's sideband. */
#include <string.h>

#include "decode/base/util.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || memmem(data, size, "..", 2))
        return 0;
    size_t trace_size = pta_min(data[0] | (size_t)data[1] << 8, size - 2);
    char *path = strdup(fuzz_file("sideband", data + 2 + trace_size, size - 2 - trace_size));
    const char *paths[] = { path };
    struct pta_recording_options options = {
        .symfs = fuzz_folder(),
        .config = { .mtc = true,
                    .mtc_period = 3,
                    .tsc_art_numerator = 50,
                    .tsc_art_denominator = 2 },
        .sidebands = { paths, 1, 1 },
        .time.mult = size % 4 != 3,
    };
    fuzz_recording(data + 2, trace_size, &options);
    free(path);
    return 0;
}
