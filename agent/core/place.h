/* Where the core's file lies: in a folder of its own beside the stub when installed, and right
 * beside it in a build tree or a bundle. Any thread; needs only libc. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#define PTA_CORE_NAME "libptagent-core.so"

static inline void pta_core_path(char *path, size_t size, const char *stub_folder,
                                 int folder_length)
{
    snprintf(path, size, "%.*s/ptagent/" PTA_CORE_NAME, folder_length, stub_folder);
    if (access(path, F_OK) != 0)
        snprintf(path, size, "%.*s/" PTA_CORE_NAME, folder_length, stub_folder);
}
