#include "agent/cli/launch.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "decode/base/util.h"

#define FIRST_SETTING 0x1000
#define MAX_FLAGS 64

int pta_next_flag(int argc, char **argv, const char *letters, const struct option *own)
{
    struct option flags[MAX_FLAGS] = { 0 };
    size_t count = 0;
    for (int i = 0; pta_options[i].variable; i++)
        flags[count++] =
            (struct option){ pta_options[i].flag, required_argument, NULL, FIRST_SETTING + i };
    while (own->name && count + 1 < MAX_FLAGS)
        flags[count++] = *own++;
    char all_letters[32];
    snprintf(all_letters, sizeof all_letters, "%so:", letters);

    for (;;) {
        int flag = getopt_long(argc, argv, all_letters, flags, NULL);
        if (flag != 'o' && flag < FIRST_SETTING)
            return flag;
        const struct pta_option *option =
            flag == 'o' ? pta_option_find("output") : &pta_options[flag - FIRST_SETTING];
        setenv(option->variable, optarg, 1);
    }
}

void pta_print_setting_flags(FILE *stream)
{
    fputs("Settings (each is also a variable: --cpu-budget is PTAGENT_CPU_BUDGET):\n", stream);
    for (const struct pta_option *option = pta_options; option->variable; option++) {
        fprintf(stream, "  --%-18s %s\n  %20s %s", option->flag, option->help, "", option->valid);
        if (option->preset[0])
            fprintf(stream, "; default %s", option->preset);
        fputc('\n', stream);
    }
}

int pta_find_library(char *path, size_t size, struct pta_error *error)
{
    static const char *const places[] = { ".", PTAGENT_BIN_TO_LIB };
    char self[PATH_MAX] = "", candidate[2 * PATH_MAX], found[PATH_MAX];
    const char *folder = realpath("/proc/self/exe", self) ? dirname(self) : ".";
    for (size_t i = 0; i < PTA_COUNT(places); i++) {
        snprintf(candidate, sizeof candidate, "%s/%s/libptagent.so", folder, places[i]);
        if (realpath(candidate, found) && (size_t)snprintf(path, size, "%s", found) < size)
            return 0;
    }
    return pta_fail(error, ENOENT, "build or install ptagent again",
                    "libptagent.so is neither in %s nor in %s/%s", folder, folder, places[1]);
}
