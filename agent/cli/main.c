#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "agent/cli/commands.h"
#include "decode/base/util.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    { "run", "Start a program with the agent", pta_command_run },
    { "ps", "List the running agents", pta_command_ps },
    { "top", "Show the hottest functions, live", pta_command_top },
    { "decode", "Decode a recorded trace", pta_command_decode },
    { "attach", "Start the agent in a running process", pta_command_attach },
    { "detach", "Stop the agent in a process", pta_command_detach },
    { "doctor", "Check this machine or a process, and test each source", pta_command_doctor },
};

void pta_cli_print(FILE *stream, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        /* UTF-8 writes the C1 controls as C2 80 to C2 9F. */
        bool is_c1 = at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f;
        at += is_c1;
        if (is_c1 || *at < ' ' || *at == 0x7f)
            fprintf(stream, "\\x%02x", *at);
        else
            fputc(*at, stream);
    }
}

int pta_cli_fail(const struct pta_error *error, int status)
{
    fputs("ptagent: ", stderr);
    pta_cli_print(stderr, error->cause);
    fputs(error->remedy[0] ? "; " : "", stderr);
    pta_cli_print(stderr, error->remedy);
    fputc('\n', stderr);
    return status;
}

static void print_usage(FILE *stream)
{
    fputs("Usage: ptagent COMMAND [OPTIONS]\n\n", stream);
    for (size_t i = 0; i < PTA_COUNT(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\n`ptagent COMMAND --help` lists a command's options.\n", stream);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return PTA_EXIT_USAGE;
    }
    const char *name = argv[1];
    for (size_t i = 0; i < PTA_COUNT(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (strcmp(name, "--version") == 0)
        return puts("ptagent " PTAGENT_VERSION) < 0;
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return 0;
    }
    struct pta_error error;
    pta_fail(&error, EINVAL, "`ptagent --help` lists the commands", "unknown command '%s'", name);
    return pta_cli_fail(&error, PTA_EXIT_USAGE);
}
