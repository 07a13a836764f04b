/* ptmodel: turns its options into a command line for the Valgrind tool, and becomes it. */
#include "tests/model/options.h"
#include "tests/model/profiles.h"

#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum {
    EXIT_SETUP = 125,
    MAX_OWN_ARGUMENTS = 32
};

static char *const valgrind_arguments[] = {
    "ptmodel",
    "--tool=ptmodel",
    "--command-line-only=yes",
    "--quiet",
    "--vgdb=no",
    "--run-libc-freeres=no",
    "--run-cxx-freeres=no",
    "--fair-sched=yes",
    "--max-threads=2200",
    /* One translation for each basic block, with true registers at each instruction. */
    "--vex-guest-chase=no",
    "--vex-iropt-unroll-thresh=0",
    "--px-default=allregs-at-each-insn",
};

__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...)
{
    char *result;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&result, format, arguments) < 0)
        err(EXIT_SETUP, "out of memory");
    va_end(arguments);
    return result;
}

struct instant {
    uint64_t tsc;
    double seconds;
};

/* The tightest of several readings, because any one may be interrupted. */
static struct instant read_both_clocks(void)
{
    struct instant best = { 0 };
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 50; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC_RAW, &now);
        uint64_t width = __rdtsc() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct instant){ before + width / 2,
                                     (double)now.tv_sec + (double)now.tv_nsec / 1e9 };
        }
    }
    return best;
}

static uint64_t measure_tsc_hz(void)
{
    struct instant start = read_both_clocks();
    usleep(20000);
    struct instant end = read_both_clocks();
    return (uint64_t)((double)(end.tsc - start.tsc) / (end.seconds - start.seconds));
}

static char *settings_argument(const struct settings *settings)
{
    char hex[2 * sizeof *settings + 1];
    for (size_t i = 0; i < sizeof *settings; i++)
        sprintf(hex + 2 * i, "%02x", ((const unsigned char *)settings)[i]);
    return text("--settings=%s", hex);
}

/* Creates the file empty. The path is made absolute, since the program may change directory. */
static char *output_argument(const char *name, const char *path)
{
    int fd = creat(path, 0666);
    const char *absolute = fd < 0 ? NULL : realpath(path, NULL);
    if (!absolute)
        err(EXIT_SETUP, "cannot write %s", path);
    close(fd);
    return text("--%s=%s", name, absolute);
}

static void preload_agent(const char *folder)
{
    char *agent = text("%s/libptagent.so", folder);
    if (access(agent, R_OK) != 0)
        err(EXIT_SETUP, "build the agent first, or pass --no-agent: %s", agent);
    /* Emulated, the agent would spend its usual budget on starting up. */
    setenv("PTAGENT_CPU_BUDGET", "50%", 0);
    const char *others = getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", others && *others ? text("%s:%s", agent, others) : agent, 1);
}

static char **tool_arguments(int argc, char **argv, const char *folder)
{
    struct options options = options_parse(argc, argv);
    options.settings.tsc_hz = options.record
                                  ? profiles[options.settings.profile].nonturbo_ratio * 100000000ULL
                                  : measure_tsc_hz();
    if (!options.record && !options.no_agent)
        preload_agent(folder);

    char **arguments = calloc((size_t)argc + MAX_OWN_ARGUMENTS, sizeof *arguments);
    if (!arguments)
        err(EXIT_SETUP, "out of memory");
    char **next = mempcpy(arguments, valgrind_arguments, sizeof valgrind_arguments);
    *next++ = settings_argument(&options.settings);
    *next++ = options.record ? output_argument("record", options.record) : "--trace-children=yes";
    if (options.truth)
        *next++ = output_argument("truth", options.truth);
    if (options.totals)
        *next++ = output_argument("totals", options.totals);
    for (char **word = options.program; *word; word++)
        *next++ = *word;
    return arguments;
}

/* Valgrind won't start with its log on a descriptor that is closed. */
static char **without_log(int argc, char **argv)
{
    char **arguments = calloc((size_t)argc + 2, sizeof *arguments);
    if (!arguments)
        err(EXIT_SETUP, "out of memory");
    char **next = mempcpy(arguments, argv, 2 * sizeof *argv);
    *next++ = "--log-fd=-1";
    memcpy(next, argv + 2, (size_t)(argc - 2) * sizeof *argv);
    return arguments;
}

int main(int argc, char **argv)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        err(EXIT_SETUP, "/proc/self/exe");
    setenv("VALGRIND_LAUNCHER", self, 1);
    const char *folder = dirname(self);
    setenv("VALGRIND_LIB", text("%s/ptmodel.d", folder), 1);

    /* When the program calls exec, Valgrind comes back here with the tool's arguments. */
    bool again = argc > 1 && strcmp(argv[1], valgrind_arguments[1]) == 0;
    char *tool = text("%s/ptmodel.d/ptmodel-amd64-linux", folder);
    if (again && fcntl(STDERR_FILENO, F_GETFD) < 0)
        argv = without_log(argc, argv);
    execv(tool, again ? argv : tool_arguments(argc, argv, folder));
    err(EXIT_SETUP, "%s", tool);
}
