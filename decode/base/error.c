#include "decode/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int pta_fail(struct pta_error *error, int code, const char *remedy, const char *cause_format, ...)
{
    if (error) {
        va_list arguments;
        va_start(arguments, cause_format);
        vsnprintf(error->cause, sizeof error->cause, cause_format, arguments);
        va_end(arguments);
        snprintf(error->remedy, sizeof error->remedy, "%s", remedy ? remedy : "");
        error->code = code;
    }
    return -code;
}

int pta_remedy(struct pta_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->remedy, sizeof error->remedy, format, arguments);
    va_end(arguments);
    return -error->code;
}

int pta_fail_memory(struct pta_error *error)
{
    return pta_fail(error, ENOMEM, "ask for less at once, or raise PTAGENT_MEMORY",
                    "out of memory");
}

const char *pta_errno_text(int code)
{
    const char *text = strerrordesc_np(code);
    return text ? text : "unknown error";
}
