/* synthetic_server CALLS FUNCTIONS: the HTTP routes over made-up data of that size. Prints its URL
 * and serves until its standard input ends. */
#include <stdio.h>

#include "decode/base/units.h"
#include "tests/unit/exporters/synthetic.h"

int main(int count, char **arguments)
{
    uint64_t calls, functions;
    if (count != 3 || !pta_parse_count(arguments[1], &calls) ||
        !pta_parse_count(arguments[2], &functions) || !functions) {
        fputs("usage: synthetic_server CALLS FUNCTIONS\n", stderr);
        return 2;
    }
    return synthetic_agent_serve(synthetic_agent_new(calls, (uint32_t)functions));
}
