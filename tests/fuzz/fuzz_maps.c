/* The text of /proc/PID/maps. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "decode/symbols/maps.h"
#include "tests/fuzz/support.h"

static int check_line(void *size, const struct pta_maps_line *line)
{
    fuzz_require(strlen(line->mapping.path) < *(size_t *)size);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = open(fuzz_file("maps", data, size), O_RDONLY);
    fuzz_require(pta_maps_read(fd, check_line, &size) == 0);
    close(fd);
    return 0;
}
