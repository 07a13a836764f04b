/* Quantities and words as people type them. */
#include "decode/base/units.h"
#include "decode/base/util.h"
#include "decode/files/number.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    uint64_t value;
    double share;
    unsigned index;
    bool on;
    fuzz_require(!pta_parse_count(text, &value) || value <= INT64_MAX);
    fuzz_require(!pta_parse_size(text, &value) || value <= INT64_MAX);
    fuzz_require(!pta_parse_duration(text, size % 2 * PTA_SECOND, &value) || value <= INT64_MAX);
    fuzz_require(!pta_parse_share(text, &share) || share >= 0);
    fuzz_require(!pta_parse_word(text, pta_source_names, &index) || index < PTA_SOURCE_COUNT);
    pta_parse_switch(text, &on);
    pta_parse_number(text, &value);
    free(text);
    return 0;
}
