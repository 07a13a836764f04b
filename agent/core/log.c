#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/core/agent.h"
#include "decode/base/now.h"
#include "exporters/base/text.h"

void pta_core_log(const struct pta_link *link, const char *format, ...)
{
    if (!link->settings.log[0])
        return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct pta_buffer line = { 0 };
    uint64_t now = pta_clock_ns(CLOCK_REALTIME);
    pta_buffer_printf(&line, "%lu.%03lu ptagent[%d]: ", now / PTA_SECOND,
                      now % PTA_SECOND / PTA_MILLISECOND, getpid());
    pta_add_text(&line, text, PTA_TEXT_LINE);
    pta_buffer_text(&line, "\n");
    /* Opened for each line, so that the file can be rotated. */
    int fd = open(link->settings.log,
                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);
    if (fd >= 0) {
        (void)!write(fd, line.bytes, line.failed ? 0 : line.size);
        close(fd);
    }
    pta_buffer_free(&line);
}
