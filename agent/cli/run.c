#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/launch.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static int print_help(void)
{
    puts("Usage: ptagent run [SETTINGS] [-o FILE] -- COMMAND [ARGUMENTS]\n\n"
         "Starts COMMAND with the agent preloaded, and ends as it does.\n");
    pta_print_setting_flags(stdout);
    return 0;
}

int pta_command_run(int argc, char **argv)
{
    static const struct option own[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
    int flag = pta_next_flag(argc, argv, "+h", own);
    if (flag != -1)
        return flag == 'h' ? print_help() : PTA_EXIT_USAGE;

    struct pta_error error;
    struct pta_settings settings;
    char library[PATH_MAX];
    if (optind == argc) {
        pta_fail(&error, EINVAL, "use: ptagent run -- COMMAND", "no command to run");
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    if (pta_settings_load(&settings, environ, &error) < 0 ||
        pta_find_library(library, sizeof library, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    setenv("LD_PRELOAD", library, 1);
    execvp(argv[optind], argv + optind);
    int code = errno;
    pta_fail(&error, code, "check its name and permissions", "can't run %s: %s", argv[optind],
             pta_errno_text(code));
    return pta_cli_fail(&error, code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}
