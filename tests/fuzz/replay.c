/* Stands in for libFuzzer: gives each named file to the target once. */
#include <stdio.h>
#include <string.h>

#include "decode/base/util.h"
#include "tests/fuzz/support.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct pta_buffer file = { 0 };
        fprintf(stderr, "%s\n", argv[i]);
        if (pta_buffer_read_file(&file, argv[i], 16 * PTA_MIB) < 0)
            return 1;
        /* Of the exact size, so that AddressSanitizer sees a read past the end. */
        uint8_t *exact = malloc(pta_max(file.size, 1));
        if (!exact)
            return 1;
        LLVMFuzzerTestOneInput(memcpy(exact, file.bytes, file.size), file.size);
        free(exact);
        pta_buffer_free(&file);
    }
    return 0;
}
