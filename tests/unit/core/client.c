#include "tests/unit/core/client.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool ask_agent(const struct pta_listen_address *address, const char *request,
               struct pta_buffer *answer)
{
    char text[256];
    int size = snprintf(text, sizeof text,
                        "%s HTTP/1.0\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n", request);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    bool good = connect(fd, (const struct sockaddr *)&address->address, address->size) == 0 &&
                send(fd, text, (size_t)size, MSG_NOSIGNAL) == size &&
                pta_buffer_read(answer, fd, SIZE_MAX) == 0 && answer->size > 12 &&
                memcmp(answer->bytes + 9, "200", 3) == 0;
    close(fd);
    pta_buffer_add(answer, "", 1);
    return good;
}

bool agent_answers(const struct pta_listen_address *address, const char *request,
                   const char *wanted)
{
    struct pta_buffer answer = { 0 };
    bool good = ask_agent(address, request, &answer) &&
                memmem(answer.bytes, answer.size, wanted, strlen(wanted));
    pta_buffer_free(&answer);
    return good;
}
