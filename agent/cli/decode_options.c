#include "agent/cli/decode_options.h"

#include <errno.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/settings/settings.h"
#include "decode/base/units.h"
#include "decode/base/util.h"
#include "decode/files/number.h"
#include "exporters/base/text.h"

#define PAGE_SIZE 4096
#define MAX_JOBS 1024
#define FIRST_FLAG 0x100

enum flag {
    FORMAT,
    OUTPUT,
    DECODER,
    JOBS,
    SYMFS,
    DEBUG_DIR,
    HELP,
    PID,
    TID,
    FUNCTION,
    MIN_DURATION,
    FROM,
    TO,
    LIMIT,
    SKIP,
    SORT,
    CPU,
    ELF,
    SIDEBAND,
    SAMPLE_TYPE,
    TSC_HZ,
    MTC_PERIOD,
    TSC_RATIO,
    NOMINAL_RATIO,
    TIME_MULT,
    TIME_SHIFT,
    TIME_ZERO,
    TSC_OFFSET,
    FLAG_COUNT
};

/* The help doubles as the remedy for a wrong value. */
static const struct {
    const char *name, *value, *help;
    const char *heading; /* of the group that starts here */
} flags[FLAG_COUNT] = {
    [FORMAT] = { "format", "NAME", "the output format; functions by default", "Output" },
    [OUTPUT] = { "output", "FILE", "(or -o) a file, whose ending gives the format" },
    [DECODER] = { "decoder", "NAME", "fast, or libipt alone" },
    [JOBS] = { "jobs", "N", "(or -j) how many cores a large trace may use; all by default" },
    [SYMFS] = { "symfs", "DIR", "a folder with the traced files, at their paths or side by side" },
    [DEBUG_DIR] = { "debug-dir", "DIR", "folders of debug files, separated by ':'" },
    [HELP] = { "help", NULL, "this text" },
    [PID] = { "pid", "N", "a process ID", "Filters" },
    [TID] = { "tid", "N", "a thread ID" },
    [FUNCTION] = { "function", "NAME", "a function's name: its calls, and what is inside them" },
    [MIN_DURATION] = { "min-duration", "TIME", "a time such as 20us: only calls that long" },
    [FROM] = { "from", "TIME", "a time after the start, such as 1.5ms" },
    [TO] = { "to", "TIME", "a later time after the start" },
    [LIMIT] = { "limit", "N", "how many calls (the longest), instructions or functions" },
    [SKIP] = { "skip", "N", "how many instructions to leave out first" },
    [SORT] = { "sort", "KEY", "the order of functions" },
    [CPU] = { "cpu", "F/M/S", "family, model and stepping, such as 6/85/7", "For raw Intel PT" },
    [ELF] = { "elf", "FILE[:BIAS]",
              "a traced file, and what was added to its addresses; repeatable" },
    [SIDEBAND] = { "sideband", "FILE", "perf event records; repeatable" },
    [SAMPLE_TYPE] = { "sample-type", "BITS", "their sample_type, if not one that perf uses" },
    [TSC_HZ] = { "tsc-hz", "N", "TSC ticks a second, such as 2600M" },
    [MTC_PERIOD] = { "mtc-period", "N", "the mtc_period setting, 0 to 15" },
    [TSC_RATIO] = { "tsc-ratio", "EBX:EAX", "intel_pt/tsc_art_ratio in sysfs, such as 216:2" },
    [NOMINAL_RATIO] = { "nominal-ratio", "N", "intel_pt/max_nonturbo_ratio in sysfs, 1 to 255" },
    [TIME_MULT] = { "time-mult", "N", "the perf page's time_mult" },
    [TIME_SHIFT] = { "time-shift", "N", "the perf page's time_shift, 0 to 63" },
    [TIME_ZERO] = { "time-zero", "N", "the perf page's time_zero" },
    [TSC_OFFSET] = { "tsc-offset", "N",
                     "the trace's TSC less the sideband's, in a virtual machine" },
};

struct parser {
    struct pta_decode_options *options;
    struct pta_error *error;
    uint64_t given; /* a bit for each flag */
    bool is_valid;  /* the present flag's value */
};

void pta_decode_print_help(void)
{
    puts("Usage: ptagent decode FILE [OPTIONS]\n\n"
         "FILE is a perf.data, an LLDB trace bundle, raw Intel PT, or - for standard input.");
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        char usage[64];
        snprintf(usage, sizeof usage, "%s %s", flags[i].name, flags[i].value ? flags[i].value : "");
        if (flags[i].heading)
            printf("\n%s:\n", flags[i].heading);
        printf("  --%-21s %s\n", usage, flags[i].help);
    }
    puts("\nFormats, and a file ending of each:");
    for (const struct pta_format *format = pta_formats; format->name; format++)
        printf("  %-23s %s\n", format->name, format->endings[0]);
}

static uint64_t number(struct parser *parser, const char *text, uint64_t least, uint64_t most)
{
    uint64_t value = 0;
    bool has_unit = strpbrk(text, "kKmM");
    parser->is_valid &=
        (has_unit ? pta_parse_count(text, &value) : pta_parse_number(text, &value)) &&
        value >= least && value <= most;
    return value;
}

static uint64_t duration(struct parser *parser, const char *text)
{
    uint64_t ns = 0;
    parser->is_valid &= pta_parse_duration(text, 0, &ns);
    return ns;
}

static unsigned word(struct parser *parser, const char *text, const char *const *words)
{
    unsigned index = 0;
    parser->is_valid &= pta_parse_word(text, words, &index);
    return index;
}

static const char *folder(struct parser *parser, const char *path)
{
    struct stat status;
    parser->is_valid &= stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    return path;
}

/* Reads from `least` to `count` numbers, separated by slashes, colons or commas. */
static void numbers(struct parser *parser, const char *text, uint64_t most, uint64_t *values,
                    size_t least, size_t count)
{
    char copy[128], *rest = copy;
    snprintf(copy, sizeof copy, "%s", text);
    size_t found = 0;
    for (; rest && found < count; found++)
        values[found] = number(parser, strsep(&rest, "/:,"), 0, most);
    parser->is_valid &= !rest && found >= least;
}

static void read_cpu(struct parser *parser, const char *text, struct pta_pt_config *config)
{
    uint64_t parts[3] = { 0 };
    numbers(parser, text, UINT8_MAX, parts, 2, PTA_COUNT(parts));
    parser->is_valid &= parts[0] > 0;
    config->family = (uint16_t)parts[0];
    config->model = (uint8_t)parts[1];
    config->stepping = (uint8_t)parts[2];
}

static void read_ratio(struct parser *parser, const char *text, struct pta_pt_config *config)
{
    uint64_t parts[2] = { 0 };
    numbers(parser, text, UINT32_MAX, parts, 2, PTA_COUNT(parts));
    parser->is_valid &= parts[0] && parts[1];
    config->tsc_art_numerator = (uint32_t)parts[0];
    config->tsc_art_denominator = (uint32_t)parts[1];
}

/* Linkers and /proc print addresses in bare hex, which could pass for decimal; but a bias is a
 * whole number of pages. */
static void read_elf(struct parser *parser, char *text, struct pta_elf_option *elf)
{
    char *colon = access(text, F_OK) == 0 ? NULL : strrchr(text, ':');
    *elf = (struct pta_elf_option){ .path = text };
    if (!colon)
        return;
    char hex[32];
    snprintf(hex, sizeof hex, "0x%s", colon + 1);
    if (!pta_parse_number(colon + 1, &elf->bias) || elf->bias % PAGE_SIZE)
        parser->is_valid &= pta_parse_number(hex, &elf->bias) && elf->bias % PAGE_SIZE == 0;
    if (parser->is_valid)
        *colon = '\0';
}

static void read_raw_flag(struct parser *parser, enum flag flag, char *text)
{
    struct pta_recording_options *raw = &parser->options->recording;
    switch (flag) {
    case CPU:
        read_cpu(parser, text, &raw->config);
        break;
    case ELF:
        read_elf(parser, text, &raw->elves.items[raw->elves.count++]);
        break;
    case SIDEBAND:
        raw->sidebands.items[raw->sidebands.count++] = text;
        break;
    case SAMPLE_TYPE:
        raw->sample_type = number(parser, text, 1, UINT64_MAX);
        break;
    case TSC_HZ:
        raw->config.tsc_hz = number(parser, text, PTA_MILLISECOND, 1000 * PTA_SECOND);
        break;
    case MTC_PERIOD:
        raw->config.mtc_period = (uint8_t)number(parser, text, 0, 15);
        raw->config.mtc = true;
        break;
    case TSC_RATIO:
        read_ratio(parser, text, &raw->config);
        break;
    case NOMINAL_RATIO:
        raw->config.nominal_ratio = (uint8_t)number(parser, text, 1, UINT8_MAX);
        break;
    case TIME_MULT:
        raw->time.mult = (uint32_t)number(parser, text, 1, UINT32_MAX);
        break;
    case TIME_SHIFT:
        raw->time.shift = (uint32_t)number(parser, text, 0, 63);
        break;
    case TIME_ZERO:
        raw->time.zero = number(parser, text, 0, UINT64_MAX);
        break;
    default:
        raw->tsc_offset = number(parser, text, 0, UINT64_MAX);
        break;
    }
}

static void read_filter(struct parser *parser, enum flag flag, const char *text)
{
    struct pta_decode_options *options = parser->options;
    struct pta_query *query = &options->query;
    size_t length;
    switch (flag) {
    case PID:
    case TID:
        *(flag == PID ? &query->pid : &query->tid) = (int32_t)number(parser, text, 1, INT32_MAX);
        break;
    case FUNCTION:
        text = pta_trim(text, &length);
        parser->is_valid = length > 0 && length < sizeof query->function;
        snprintf(query->function, sizeof query->function, "%.*s", (int)length, text);
        break;
    case MIN_DURATION:
        query->min_duration_ns = duration(parser, text);
        break;
    case FROM:
        options->from_ns = duration(parser, text);
        break;
    case TO:
        options->to_ns = duration(parser, text);
        break;
    case LIMIT:
        query->limit = number(parser, text, 1, INT64_MAX);
        break;
    case SKIP:
        query->skip = number(parser, text, 0, INT64_MAX);
        break;
    default:
        options->sort = pta_sort_names[word(parser, text, pta_sort_names)];
        break;
    }
}

static int read_flag(struct parser *parser, enum flag flag, char *text)
{
    static const char *const engines[] = {
        [PTA_ENGINE_FAST] = "fast", [PTA_ENGINE_LIBIPT] = "libipt", NULL
    };
    struct pta_decode_options *options = parser->options;
    parser->given |= UINT64_C(1) << flag;
    parser->is_valid = true;
    if (flag == FORMAT)
        return (options->format = pta_format_named(text, parser->error)) ? 0 : -EINVAL;
    if (flag == OUTPUT)
        options->output = strcmp(text, "-") == 0 ? NULL : text;
    else if (flag == DECODER)
        options->engine = word(parser, text, engines);
    else if (flag == JOBS)
        options->recording.jobs = (unsigned)number(parser, text, 1, MAX_JOBS);
    else if (flag == SYMFS)
        options->recording.symfs = folder(parser, text);
    else if (flag == DEBUG_DIR)
        options->debug_dirs = text;
    else if (flag == HELP)
        options->wants_help = true;
    else if (flag < CPU)
        read_filter(parser, flag, text);
    else
        read_raw_flag(parser, flag, text);
    if (parser->is_valid)
        return 0;
    char keys[160];
    pta_list_words(keys, sizeof keys, pta_sort_names);
    pta_fail(parser->error, EINVAL, NULL, "--%s can't be '%s'", flags[flag].name, text);
    return pta_remedy(parser->error, "it takes %s", flag == SORT ? keys : flags[flag].help);
}

static int read_flags(struct parser *parser, int argc, char **argv)
{
    struct option known[FLAG_COUNT + 2] = { [FLAG_COUNT] = { "threads", required_argument, NULL,
                                                             'j' } };
    for (int i = 0; i < FLAG_COUNT; i++)
        known[i] = (struct option){ flags[i].name, flags[i].value != NULL, NULL, FIRST_FLAG + i };
    for (int found, result = 0;;) {
        if (result < 0 || (found = getopt_long(argc, argv, ":ho:j:", known, NULL)) == -1)
            return result;
        /* In a cluster such as -xy, optind has not yet moved on. */
        bool is_letter = found == '?' && optopt > 0 && optopt < FIRST_FLAG;
        char letter[] = { '-', (char)optopt, '\0' };
        if (found == '?' || found == ':')
            return pta_fail(parser->error, EINVAL, "`ptagent decode --help` lists the options",
                            found == ':' ? "%s needs a value" : "unknown option '%s'",
                            is_letter ? letter : argv[optind - 1]);
        if (found < FIRST_FLAG)
            found = FIRST_FLAG + (found == 'h' ? HELP : found == 'o' ? OUTPUT : JOBS);
        result = read_flag(parser, found - FIRST_FLAG, optarg);
    }
}

static bool is_given(const struct parser *parser, enum flag flag)
{
    return parser->given >> flag & 1;
}

static bool fits_format(enum flag flag, const struct pta_format *format)
{
    bool has_events = format->needs & PTA_NEEDS_CURSOR;
    bool has_instructions = format->needs & PTA_NEEDS_INSTRUCTIONS;
    bool has_rows = format->parts == PTA_REPORT_FUNCTIONS;
    if (flag == SKIP || flag == SORT)
        return flag == SKIP ? has_instructions : has_rows;
    if (flag == MIN_DURATION)
        return has_events && !has_instructions;
    return has_events || (flag == LIMIT && has_rows);
}

static int choose_format(struct parser *parser)
{
    struct pta_decode_options *options = parser->options;
    bool to_terminal = !options->output && isatty(STDOUT_FILENO);
    if (!options->format && options->output)
        options->format = pta_format_of_path(options->output, parser->error);
    else if (!options->format)
        options->format = pta_format_named(to_terminal ? "table" : "functions", parser->error);
    if (!options->format)
        return -EINVAL;
    if (options->format->is_binary && to_terminal)
        return pta_fail(parser->error, EINVAL, "name a file with -o",
                        "%s is a binary format, not for a terminal", options->format->name);
    for (enum flag flag = FUNCTION; flag <= SORT; flag++)
        if (is_given(parser, flag) && !fits_format(flag, options->format))
            return pta_fail(parser->error, EINVAL,
                            flag == SKIP   ? "use --format instructions"
                            : flag == SORT ? "use --format functions"
                                           : "use --format json, or leave it out",
                            "--%s doesn't apply to the format %s", flags[flag].name,
                            options->format->name);
    return 0;
}

static int check_together(const struct parser *parser)
{
    const struct pta_decode_options *options = parser->options;
    if (is_given(parser, TO) && options->to_ns <= options->from_ns)
        return pta_fail(parser->error, EINVAL, "give a later --to",
                        "nothing lies between --from and --to");
    if (is_given(parser, TIME_MULT) != is_given(parser, TIME_SHIFT) ||
        is_given(parser, TIME_MULT) != is_given(parser, TIME_ZERO))
        return pta_fail(parser->error, EINVAL, "give all three",
                        "--time-mult, --time-shift and --time-zero belong together");
    return 0;
}

static unsigned count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed)
                                                               : MAX_JOBS;
}

/* The setting can only raise it: a small value is meant for agents. */
static int read_memory(struct pta_decode_options *options, struct pta_error *error)
{
    struct pta_settings settings;
    pta_settings_init(&settings);
    uint64_t preset = settings.memory_bytes;
    const struct pta_option *option = pta_option_find("memory");
    const char *text = getenv(option->variable);
    int result = text ? pta_settings_set(&settings, option, text, error) : 0;
    options->symbol_bytes = pta_max(settings.memory_bytes, preset) / 4 * 3;
    return result;
}

int pta_decode_options_parse(struct pta_decode_options *options, int argc, char **argv,
                             struct pta_error *error)
{
    const char *spool = getenv("TMPDIR");
    *options =
        (struct pta_decode_options){ .recording.spool_folder = spool && *spool ? spool : "/var/tmp",
                                     .debug_dirs = getenv("PTAGENT_DEBUG_DIR"),
                                     .recording.jobs = count_cores() };
    if (!pta_array_reserve(&options->recording.elves, (size_t)argc) ||
        !pta_array_reserve(&options->recording.sidebands, (size_t)argc))
        return pta_fail_memory(error);
    struct parser parser = { options, error, 0, true };
    int result = read_flags(&parser, argc, argv);
    if (result < 0 || options->wants_help)
        return result;
    if (optind + 1 != argc)
        return pta_fail(error, EINVAL, "use: ptagent decode FILE [OPTIONS]",
                        optind == argc ? "no recording is named"
                                       : "more than one recording is named");
    options->recording.path = argv[optind];
    result = check_together(&parser);
    if (result == 0)
        result = read_memory(options, error);
    return result < 0 ? result : choose_format(&parser);
}

void pta_decode_options_free(struct pta_decode_options *options)
{
    pta_array_free(&options->recording.elves);
    pta_array_free(&options->recording.sidebands);
}
