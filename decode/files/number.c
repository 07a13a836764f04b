#include "decode/files/number.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "decode/base/units.h"

bool pta_parse_number(const char *text, uint64_t *number)
{
    size_t length;
    char *end;
    text = pta_trim(text, &length);
    errno = 0;
    *number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)text[0]) && end == text + length && errno == 0;
}
