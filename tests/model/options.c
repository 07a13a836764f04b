#include "tests/model/options.h"

#include "tests/model/profiles.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    EXIT_USAGE = 2,
    PERF_EVENT_MLOCK_BYTES = 516 << 10
};

static const char *const timings[] = { "mtc", "cyc", "tsc", "none", NULL };
static const char *const denials[] = { "eacces", "eperm", NULL };
static const char *const quirks[] = { "none",      "deferred-tips", "long-tnt",
                                      "padding",   "wide-ips",      "bdm70",
                                      "mtc-drops", "time-steps",    "returns-across-gaps",
                                      "skl014",    "all",           NULL };

static const struct {
    char key;
    const char *name, *value, *help;
} flags[] = {
    { 'p', "profile", "NAME", "the CPU to pose as" },
    { 'q', "quirks", "LIST", "unusual packet forms, in place of the profile's" },
    { 'o', "overflow-every", "SIZE", "lose packets after about this much trace" },
    { 'g', "early-stops", NULL, "truncate a full trace at every other region, and go on" },
    { 'K', "kernel", "NAME", "the release to pose as, such as 6.16.3" },
    { 'H', "high-tsc", NULL, "start the TSC above 2^56" },
    { 't', "truth", "FILE", "write the calls, returns and jumps that really ran" },
    { 'B', "truth-branches", NULL, "add taken conditional branches to the truth" },
    { 'W', "truth-traced", NULL, "keep only the truth of threads while they are traced" },
    { 'r', "record", "FILE", "write perf.data, without the agent" },
    { 'T', "timing", "KIND", "a recording's timing packets: mtc, cyc, tsc or none" },
    { 'm', "max-bytes", "SIZE", "end the program after this much recorded trace" },
    { 'F', "filter", "TEXT", "record only this code: 'filter 0xOFFSET/0xSIZE@FILE'" },
    { 's', "totals", "FILE", "write a recording's true totals as JSON" },
    { 'n', "no-agent", NULL, "show the device, but preload nothing" },
    { 'S', "sparse-samples", NULL, "space periodic samples by instructions, as on hardware" },
    { 'c', "no-time-caps", NULL, "offer no TSC conversion in the perf page" },
    { 'R', "no-rdpmc", NULL, "forbid rdpmc" },
    { 'u', "unprivileged", NULL, "treat root like any other user" },
    { 'd', "deny", "ERROR", "fail every perf_event_open with eacces or eperm" },
    { 'D', "deny-pt", "ERROR", "fail only those for intel_pt" },
    { 'b', "busy", NULL, "another tracer holds intel_pt" },
    { 'k', "counters-taken", "N", "other users hold this many general counters" },
    { 'l', "locked-memory", "SIZE", "the limit for all rings together" },
    { 'h', "help", NULL, "show this" },
};

static void print_help(void)
{
    puts("Usage: ptmodel [OPTIONS] PROGRAM [ARGS]\n"
         "Runs PROGRAM with the agent preloaded, on a software model of Intel PT.\n");
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        printf("  --%-15s %-6s %s\n", flags[i].name, flags[i].value ? flags[i].value : "",
               flags[i].help);
    printf("\nProfiles:");
    for (const struct profile *profile = profiles; profile->name; profile++)
        printf(" %s", profile->name);
    printf("\nQuirks:");
    for (const char *const *quirk = quirks; *quirk; quirk++)
        printf(" %s", *quirk);
    puts("");
}

static uint32_t choose(const char *text, const char *const *names)
{
    for (uint32_t i = 0; names[i]; i++)
        if (strcasecmp(text, names[i]) == 0)
            return i;
    fprintf(stderr, "ptmodel: '%s' is not one of:", text);
    for (; *names; names++)
        fprintf(stderr, " %s", *names);
    fputc('\n', stderr);
    exit(EXIT_USAGE);
}

static uint32_t parse_profile(const char *text)
{
    const char *names[16] = { 0 };
    for (size_t i = 0; profiles[i].name; i++)
        names[i] = profiles[i].name;
    return choose(text, names);
}

static uint32_t parse_quirks(char *text)
{
    uint32_t set = 0;
    for (char *name = strtok(text, ", "); name; name = strtok(NULL, ", ")) {
        uint32_t index = choose(name, quirks);
        set |= quirks[index + 1] ? (1U << index) >> 1 : UINT32_MAX;
    }
    return set;
}

static uint64_t parse_size(const char *text)
{
    static const char units[] = "KMG";
    char *end;
    double size = strtod(text, &end);
    bool valid = end != text;
    end += strspn(end, " ");
    const char *unit = *end ? strchr(units, toupper(*end)) : NULL;
    if (unit) {
        size *= (double)(1ULL << (10 * (unit - units + 1)));
        end++;
    }
    valid &= !*end || strcasecmp(end, "b") == 0 || strcasecmp(end, "ib") == 0;
    if (!valid || !(size >= 0 && size < 0x1p60))
        errx(EXIT_USAGE, "'%s' is not a size; write it like 4096, 512K or 128M", text);
    return (uint64_t)size;
}

static int32_t parse_denial(const char *text)
{
    return choose(text, denials) == 0 ? EACCES : EPERM;
}

static void apply(struct options *options, int key, char *value)
{
    struct settings *settings = &options->settings;
    switch (key) {
    case 'p':
        settings->profile = parse_profile(value);
        break;
    case 'q':
        settings->quirks = parse_quirks(value);
        break;
    case 'o':
        settings->overflow_every = parse_size(value);
        break;
    case 'g':
        settings->early_stops = true;
        break;
    case 'K':
        snprintf(settings->release, sizeof settings->release, "%s", value);
        break;
    case 'H':
        settings->tsc_offset = 3ULL << 56;
        break;
    case 't':
        options->truth = value;
        break;
    case 'B':
        settings->truth_branches = true;
        break;
    case 'W':
        settings->truth_traced = true;
        break;
    case 'r':
        options->record = value;
        break;
    case 'T':
        settings->timing = choose(value, timings);
        break;
    case 'm':
        settings->max_bytes = parse_size(value);
        break;
    case 'F':
        if ((size_t)snprintf(settings->filter, sizeof settings->filter, "%s", value) >=
            sizeof settings->filter)
            errx(EXIT_USAGE, "the filter is longer than %zu bytes", sizeof settings->filter - 1);
        break;
    case 's':
        options->totals = value;
        break;
    case 'n':
        options->no_agent = true;
        break;
    case 'S':
        settings->sparse_samples = true;
        break;
    case 'c':
        settings->no_time_caps = true;
        break;
    case 'R':
        settings->no_rdpmc = true;
        break;
    case 'u':
        settings->privileged = false;
        break;
    case 'd':
        settings->open_error = parse_denial(value);
        break;
    case 'D':
        settings->pt_open_error = parse_denial(value);
        break;
    case 'b':
        settings->pt_open_error = EBUSY;
        break;
    case 'k':
        settings->counters_taken = (uint32_t)parse_size(value);
        break;
    case 'l':
        settings->locked_memory = parse_size(value);
        break;
    case 'h':
        print_help();
        exit(EXIT_SUCCESS);
    default:
        errx(EXIT_USAGE, "see ptmodel --help");
    }
}

static uint64_t usual_locked_memory(uint32_t cpus)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return NO_LIMIT;
    return (uint64_t)cpus * PERF_EVENT_MLOCK_BYTES + limit.rlim_cur;
}

struct options options_parse(int argc, char **argv)
{
    struct option table[COUNT_OF(flags) + 1] = { 0 };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        table[i] = (struct option){ flags[i].name, flags[i].value != NULL, NULL, flags[i].key };

    struct options options = { .settings = { .max_bytes = NO_LIMIT,
                                             .locked_memory = NO_LIMIT,
                                             .cpus = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN),
                                             .privileged = geteuid() == 0 } };
    struct settings *settings = &options.settings;
    bool own_quirks = false;
    for (int key; (key = getopt_long(argc, argv, "+h", table, NULL)) != -1;) {
        apply(&options, key, optarg);
        own_quirks |= key == 'q';
    }
    if (optind == argc)
        errx(EXIT_USAGE, "name a program to run; see ptmodel --help");
    if (!options.record && (options.totals || settings->filter[0] ||
                            settings->max_bytes != NO_LIMIT || settings->timing))
        errx(EXIT_USAGE, "--timing, --filter, --max-bytes and --totals need --record");
    if (!own_quirks)
        settings->quirks = profiles[settings->profile].quirks;
    if (!settings->privileged && settings->locked_memory == NO_LIMIT)
        settings->locked_memory = usual_locked_memory(settings->cpus);
    options.program = argv + optind;
    return options;
}
