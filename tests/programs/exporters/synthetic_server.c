/* synthetic_server CALLS FUNCTIONS: the HTTP routes over made-up data of that size. Prints its URL
 * and serves until its standard input ends. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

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
    struct synthetic_agent *agent = synthetic_agent_new(calls, (uint32_t)functions);
    struct pta_error error = { .cause = "can't listen" };
    uint16_t port;
    int listener = synthetic_listen(AF_INET, &port);
    if (listener < 0 ||
        synthetic_agent_start(agent, listener, &(struct pta_access_options){ .is_local = true },
                              &error) < 0) {
        fprintf(stderr, "%s\n", error.cause);
        return 1;
    }
    printf("http://127.0.0.1:%u\n", port);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    synthetic_agent_free(agent);
    close(listener);
    return 0;
}
