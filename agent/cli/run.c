/* ptagent run: checks what can be checked, and then becomes the program. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/launch.h"
#include "agent/cli/preflight.h"
#include "agent/cli/target.h"
#include "agent/family/kin.h"
#include "agent/family/listener.h"
#include "decode/base/buffer.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static int print_help(void)
{
    puts("Usage: ptagent run [SETTINGS] [-o FILE] -- COMMAND [ARGUMENTS]\n\n"
         "Starts COMMAND with the agent preloaded, prints its URL, and ends as it does.\n");
    pta_print_setting_flags(stdout);
    return 0;
}

static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

/* The file that execvp will choose; "" if there is none. */
static const char *find_program(const char *name, char path[static PATH_MAX])
{
    const char *folders = variable_or("PATH", "/bin:/usr/bin");
    for (size_t length = 0; !strchr(name, '/'); folders += length + 1) {
        struct stat file;
        length = strcspn(folders, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", (int)length, folders, length ? "/" : "", name);
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && eaccess(path, X_OK) == 0)
            return path;
        if (!folders[length])
            return "";
    }
    return name;
}

/* A free port is chosen here and handed down, so that the URL holds if the program execs. */
static int settle_address(const struct pta_listen_address *setting, struct pta_error *error)
{
    /* Started by a member of a family, the program joins it. */
    if (pta_kin_top_of(getpid(), setting) != getpid())
        return 0;
    struct pta_listen_address address = *setting;
    int listener = pta_listener_open(&address, error);
    if (listener == -EADDRINUSE && pta_listener_may_move(setting)) {
        address = pta_listener_moved(setting, 0);
        listener = pta_listener_open(&address, error);
    }
    if (listener < 0)
        return listener;
    close(listener);
    pta_listener_remove_file(&address);
    char text[PTA_URL_SIZE];
    pta_listen_format(&address, text, sizeof text);
    return setting->is_default && pta_listener_port(&address) == pta_listener_port(setting)
               ? 0
               : setenv("PTAGENT_LISTEN", text, 1);
}

/* Children that change their directory must still mean the same files. */
static void hand_down_paths(const struct pta_settings *settings)
{
    static const char *const names[] = { "output", "debug-dir", "token-file", "scrape-token-file",
                                         "log" };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const struct pta_option *option = pta_option_find(names[i]);
        const char *path = (const char *)settings + option->offset;
        if (*path)
            setenv(option->variable, path, 1);
    }
}

static int preload(const char *library, const char *first, struct pta_error *error)
{
    if (strpbrk(library, ": "))
        return pta_fail(error, EINVAL, "install ptagent in another folder",
                        "LD_PRELOAD can't hold the space or colon in %s", library);
    const char *old = variable_or("LD_PRELOAD", "");
    struct pta_buffer list = { 0 };
    if (*first && !strstr(old, "asan"))
        pta_buffer_printf(&list, "%s:", first);
    for (size_t length; *(old += strspn(old, ": ")); old += length) {
        length = strcspn(old, ": ");
        if (!memmem(old, length, "libptagent.so", strlen("libptagent.so")))
            pta_buffer_printf(&list, "%.*s:", (int)length, old);
    }
    pta_buffer_printf(&list, "%s", library);
    bool is_set = !list.failed && setenv("LD_PRELOAD", list.bytes, 1) == 0;
    pta_buffer_free(&list);
    return is_set ? 0 : pta_fail_memory(error);
}

int pta_command_run(int argc, char **argv)
{
    static const struct option own[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
    int flag = pta_next_flag(argc, argv, "+h", own);
    if (flag != -1)
        return flag == 'h' ? print_help() : PTA_EXIT_USAGE;

    struct pta_error error;
    struct pta_settings settings;
    char library[PATH_MAX], path[PATH_MAX], first[NAME_MAX + 1];
    if (optind == argc) {
        pta_fail(&error, EINVAL, "use: ptagent run -- COMMAND", "no command to run");
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    if (pta_settings_load(&settings, environ, &error) < 0 || pta_preflight(&settings, &error) < 0 ||
        settle_address(&settings.listen, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    if (pta_target_check_launch(find_program(argv[optind], path), first, sizeof first, &error) <
            0 ||
        pta_find_library(library, sizeof library, &error) < 0 ||
        preload(library, first, &error) < 0)
        return pta_cli_fail(&error, EXIT_CANNOT_RUN);
    hand_down_paths(&settings);
    setenv("PTAGENT_ANNOUNCE", "1", 1);
    execvp(argv[optind], argv + optind);
    int code = errno;
    pta_fail(&error, code, "check its name and permissions", "can't run %s: %s", argv[optind],
             pta_errno_text(code));
    return pta_cli_fail(&error, code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}
