#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/decode_messages.h"
#include "agent/cli/decode_options.h"
#include "decode/base/util.h"
#include "decode/model/select.h"

#define HUGE_PAGE (2 * PTA_MIB)
#define HEAP_STEP (64 * PTA_MIB)

struct job {
    const struct pta_decode_options *options;
    struct pta_playback playback;
    struct pta_report report;
    struct pta_buffer perf_file;
    struct pta_progress_bar *bar;
};

static void on_bus_error(int signal)
{
    static const char message[] = "ptagent: the recording shrank or became unreadable while it was "
                                  "being decoded; wait until it is complete\n";
    (void)signal;
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    _exit(EXIT_FAILURE);
}

static int check_request(const struct job *job, struct pta_error *error)
{
    const struct pta_decode_options *options = job->options;
    const struct pta_recording *recording = job->playback.recording;
    const struct pta_origin *origin = &recording->origin;
    bool has_time = origin->timebase.tsc_hz && (origin->has_call_time || !origin->has_calls);
    if (options->format->needs & PTA_NEEDS_INSTRUCTIONS && !origin->has_calls)
        return pta_fail(error, ENODATA, "record with `perf record -e intel_pt//u`",
                        "the recording has samples, but no instructions");
    if (!has_time && (options->query.min_duration_ns || options->from_ns || options->to_ns ||
                      (options->format->parts == PTA_REPORT_STACKS && !origin->has_samples)))
        return pta_fail(error, ENODATA,
                        origin->has_call_time ? "give the TSC's rate with --tsc-hz"
                                              : "record with tsc=1",
                        "the recording has no times, which a profile or a filter by time needs");
    if ((!options->query.pid && !options->query.tid) ||
        pta_next_thread(recording, &options->query, &(struct pta_thread_walk){ 0 }))
        return 0;
    return pta_fail(error, ESRCH, "`--format json --limit 1` lists its threads",
                    "nothing in the recording has that pid and tid");
}

static int make_report(struct job *job)
{
    int result = pta_playback_report(&job->playback, &job->report);
    if (result < 0 || !(job->options->format->parts & PTA_REPORT_STACKS) ||
        job->report.origin.has_samples)
        return result;
    struct pta_cursor *calls = pta_playback_events(&job->playback);
    result = calls ? pta_profile_from_calls(&job->report, calls) : -ENOMEM;
    pta_cursor_close(calls);
    return result;
}

static struct pta_cursor *open_events(struct job *job)
{
    const struct pta_decode_options *options = job->options;
    const struct pta_timebase *timebase = &job->playback.recording->origin.timebase;
    struct pta_query query = job->playback.query;
    if (!query.limit)
        query.limit = options->format->default_limit;
    if (options->from_ns)
        query.from_tsc = timebase->tsc_start + pta_ns_to_ticks(timebase, options->from_ns);
    if (options->to_ns)
        query.to_tsc = timebase->tsc_start + pta_ns_to_ticks(timebase, options->to_ns);
    return pta_select(pta_playback_events(&job->playback), &query);
}

static int write_output(struct job *job, struct pta_error *error)
{
    const struct pta_decode_options *options = job->options;
    const struct pta_format *format = options->format;
    struct pta_export export = { .report = &job->report,
                                 .recording = &job->perf_file,
                                 .sort = options->sort,
                                 .spool_folder = options->recording.spool_folder };
    if (!(format->needs & PTA_NEEDS_CURSOR))
        export.rows = options->query.limit;
    else if (!(export.cursor = open_events(job)))
        return pta_fail_memory(error);

    struct winsize window = { 0 };
    if (!options->output && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) {
        /* The bar would run into the output. */
        pta_progress_bar_stop(job->bar);
        export.columns = window.ws_col;
    }
    int result = options->output ? pta_export_to_file(format, &export, options->output, error)
                                 : pta_export_to_fd(format, &export, STDOUT_FILENO, error);
    pta_cursor_close(export.cursor);
    return result;
}

static int run(struct job *job, struct pta_error *error)
{
    unsigned needs = job->options->format->needs;
    int result = check_request(job, error);
    if (result == 0 && needs & PTA_NEEDS_REPORT && make_report(job) < 0)
        result = pta_fail_memory(error);
    if (result == 0 && needs & PTA_NEEDS_RECORDING)
        result = pta_playback_perf_file(&job->playback, &job->perf_file, error);
    if (result == 0)
        result = write_output(job, error);
    /* For its notes, which tell where the trace is broken. */
    if (result == 0 && job->playback.saw_fault && !(needs & PTA_NEEDS_REPORT))
        pta_playback_report(&job->playback, &job->report);
    return result;
}

static int play(struct pta_recording *recording, const struct pta_decode_options *options,
                struct pta_progress_bar *bar, struct pta_error *error)
{
    struct pta_catalog catalog = { 0 };
    struct pta_modules_options symbols = { .debug_dirs = options->debug_dirs,
                                           .symfs = recording->symfs,
                                           .cache_limit = options->symbol_bytes };
    struct pta_modules *modules = pta_modules_new(&catalog, &symbols);
    if (!modules)
        return pta_fail_memory(error);
    struct job job = {
        .options = options,
        .playback = { recording, modules, symbols, options->query, options->engine, false },
        .report.catalog = &catalog,
        .bar = bar,
    };
    job.playback.query.instructions = options->format->needs & PTA_NEEDS_INSTRUCTIONS;
    int result = run(&job, error);
    pta_recording_note_modules(recording, modules);
    pta_decode_drop_minor_notes(recording, &job.report);
    pta_buffer_free(&job.perf_file);
    pta_report_clear(&job.report);
    pta_modules_free(modules);
    pta_catalog_free(&catalog);
    return result;
}

static bool would_overwrite(const struct pta_decode_options *options)
{
    struct stat input, output;
    return options->output && stat(options->recording.path, &input) == 0 &&
           stat(options->output, &output) == 0 && input.st_dev == output.st_dev &&
           input.st_ino == output.st_ino;
}

/* Page faults and TLB misses in the decoder's caches are several percent of a run. This makes
 * malloc take one large step at once, and asks for huge pages there. */
static void use_huge_pages(void)
{
    mallopt(M_TOP_PAD, HEAP_STEP);
    mallopt(M_MMAP_THRESHOLD, 4 * HUGE_PAGE);
    /* Never touched or freed: it fills the rest of the small pages. */
    static void *volatile filler;
    char *start = sbrk(0);
    filler = malloc(HUGE_PAGE - (uintptr_t)start % HUGE_PAGE + PTA_MIB / 8);
    if (filler)
        madvise(start, (size_t)((char *)sbrk(0) - start), MADV_HUGEPAGE);
}

static int decode(const struct pta_decode_options *options, struct pta_error *error)
{
    if (would_overwrite(options))
        return pta_fail(error, EEXIST, "name another file with -o",
                        "the output would replace the recording");
    signal(SIGBUS, on_bus_error);
    use_huge_pages();
    struct pta_recording recording;
    struct pta_progress_bar bar;
    struct pta_recording_options source = options->recording;
    pta_progress_bar_start(&bar);
    source.progress = &bar.progress;
    int result = pta_recording_open(&recording, &source, error);
    if (result == 0)
        result = play(&recording, options, &bar, error);
    pta_progress_bar_stop(&bar);
    pta_decode_print_notes(&recording);
    pta_recording_close(&recording);
    return result;
}

int pta_command_decode(int argc, char **argv)
{
    struct pta_decode_options options;
    struct pta_error error;
    int status = EXIT_SUCCESS;
    setlinebuf(stderr);
    if (pta_decode_options_parse(&options, argc, argv, &error) < 0)
        status = pta_cli_fail(&error, PTA_EXIT_USAGE);
    else if (options.wants_help)
        pta_decode_print_help();
    else if (decode(&options, &error) < 0)
        status = pta_cli_fail(&error, EXIT_FAILURE);
    pta_decode_options_free(&options);
    return status;
}
