#include "agent/cli/preflight.h"
#include "agent/counters/plan.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/capture/perf_event.h"
#include "agent/capture/pt_pmu.h"
#include "exporters/formats.h"
#include "exporters/http/token.h"

/* The output is written beside its place and renamed; the log is appended to. */
static int check_place(const char *variable, const char *path, bool appends,
                       struct pta_error *error)
{
    char copy[PTA_PATH_SIZE];
    struct stat file;
    snprintf(copy, sizeof copy, "%s", path);
    bool exists = stat(path, &file) == 0, in_place = exists && (appends || !S_ISREG(file.st_mode));
    const char *folder = dirname(copy);
    if (exists && S_ISDIR(file.st_mode))
        errno = EISDIR;
    else if (stat(folder, &file) == 0 && !S_ISDIR(file.st_mode))
        errno = ENOTDIR;
    else if (eaccess(in_place ? path : folder, W_OK) == 0)
        return 0;
    return pta_fail(error, errno, "name a file in a folder that exists and is writable",
                    "%s=%s can't be written: %s", variable, path, pta_errno_text(errno));
}

int pta_preflight_output(const char *path, struct pta_error *error)
{
    return check_place("PTAGENT_OUTPUT", path, false, error);
}

static int try_event(uint32_t type, uint64_t config, const char *what, struct pta_error *error)
{
    struct perf_event_attr attr = { .size = sizeof attr,
                                    .type = type,
                                    .config = config,
                                    .disabled = 1,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1 };
    int fd = pta_perf_open(&attr, 0, -1, -1, what, error);
    return fd < 0 ? fd : close(fd);
}

static bool is_made_from_pt(const struct pta_format *output)
{
    return output && output->needs & (PTA_NEEDS_RECORDING | PTA_NEEDS_INSTRUCTIONS);
}

/* With `auto`, a machine without Intel PT has no use for its settings, and is no reason to stop. */
static int check_source(const struct pta_settings *settings, const struct pta_format *output,
                        struct pta_error *error)
{
    bool needs_pt = settings->source == PTA_SOURCE_INTEL_PT || is_made_from_pt(output);
    if (settings->source > PTA_SOURCE_INTEL_PT && needs_pt)
        return pta_fail(error, EINVAL, "choose another ending, or PTAGENT_SOURCE=intel_pt",
                        "the %s format needs Intel PT", output->name);
    if (settings->source == PTA_SOURCE_PERF)
        return try_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, "stack samples", error);
    if (settings->source == PTA_SOURCE_TIMER)
        return 0;
    struct pta_pt_pmu pmu;
    struct pta_pt_setup setup;
    int result = pta_pt_pmu_read(&pmu, PTA_PT_FOLDER, error);
    if (result < 0)
        return needs_pt ? result : 0;
    result = pta_pt_pmu_configure(&pmu, &settings->trace, &setup, error);
    return result < 0 || !needs_pt ? result
                                   : try_event(setup.type, setup.config, "Intel PT", error);
}

int pta_preflight_format(const struct pta_settings *settings, struct pta_error *error)
{
    const struct pta_format *output = pta_format_of_path(settings->output, NULL);
    return is_made_from_pt(output) ? check_source(settings, output, error) : 0;
}

int pta_preflight(const struct pta_settings *settings, struct pta_error *error)
{
    const struct pta_format *output = NULL;
    if (pta_plan_check_setting(settings->events, error) < 0 ||
        (settings->token_file[0] &&
         pta_token_check_file(PTA_TOKEN_FULL, settings->token_file, error) < 0) ||
        (settings->scrape_token_file[0] &&
         pta_token_check_file(PTA_TOKEN_SCRAPE, settings->scrape_token_file, error) < 0) ||
        (settings->log[0] && check_place("PTAGENT_LOG", settings->log, true, error) < 0) ||
        (settings->output[0] && (!(output = pta_format_of_path(settings->output, error)) ||
                                 pta_preflight_output(settings->output, error) < 0)))
        return -error->code;
    return check_source(settings, output, error);
}
