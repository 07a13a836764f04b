#include "agent/cli/decode_messages.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "decode/base/now.h"

#define BAR_WIDTH 40
#define BAR_PAUSE (100 * PTA_MILLISECOND)
#define NEGLIGIBLE_PART 100 /* one in so many */

static void draw_bar(void *context, const char *activity, uint64_t done, uint64_t total)
{
    struct pta_progress_bar *bar = context;
    uint64_t now = pta_now_ns();
    if (now < bar->due_ns && (!bar->shown || strcmp(bar->shown, activity) == 0))
        return;
    char cells[BAR_WIDTH + 1] = "";
    memset(cells, '#', pta_scale(done, BAR_WIDTH, total));
    fprintf(stderr, "\r%-8s [%-*s] %3u%%", activity, BAR_WIDTH, cells,
            (unsigned)pta_scale(done, 100, total));
    fflush(stderr);
    bar->due_ns = now + BAR_PAUSE;
    bar->shown = activity;
}

void pta_progress_bar_start(struct pta_progress_bar *bar)
{
    *bar = (struct pta_progress_bar){
        .progress = { .show = isatty(STDERR_FILENO) ? draw_bar : NULL, .context = bar },
        .due_ns = pta_now_ns() + BAR_PAUSE,
    };
}

void pta_progress_bar_stop(struct pta_progress_bar *bar)
{
    if (bar->shown)
        fputs("\r\033[K", stderr);
    fflush(stderr);
    bar->shown = NULL;
    bar->progress.show = NULL;
}

struct weight {
    uint64_t calls, self_ns, cpu_self_ns;
};

static void weigh(struct weight *weight, const struct pta_function_stats *stats)
{
    weight->calls += stats->calls;
    weight->self_ns += stats->self_ns;
    weight->cpu_self_ns += stats->cpu_self_ns;
}

/* A module's note starts with its path. */
static bool is_about(const struct pta_error *note, const char *module)
{
    size_t length = strlen(module);
    for (const char *at = note->cause; (at = strchr(at, '/'));)
        if (strncmp(++at, module, length) == 0 && at[length] == ' ')
            return true;
    return false;
}

static bool is_minor(const struct pta_error *note, const struct pta_report *report)
{
    struct weight all = { 0 }, nameless = { 0 };
    bool is_in_report = false;
    pta_array_each (stats, &report->functions) {
        weigh(&all, stats);
        if (pta_catalog_function(report->catalog, stats->function)->unnamed &&
            is_about(note, pta_catalog_function_module(report->catalog, stats->function))) {
            weigh(&nameless, stats);
            is_in_report = true;
        }
    }
    return is_in_report && nameless.calls <= all.calls / NEGLIGIBLE_PART &&
           nameless.self_ns <= all.self_ns / NEGLIGIBLE_PART &&
           nameless.cpu_self_ns <= all.cpu_self_ns / NEGLIGIBLE_PART;
}

void pta_decode_drop_minor_notes(struct pta_recording *recording, const struct pta_report *report)
{
    size_t kept = 0;
    pta_array_each (note, &recording->notes)
        if (note->code != ENODATA || !is_minor(note, report))
            recording->notes.items[kept++] = *note;
    recording->notes.count = kept;
}

void pta_decode_print_notes(const struct pta_recording *recording)
{
    pta_array_each (note, &recording->notes) {
        struct pta_error line = *note;
        for (const struct pta_error *earlier = recording->notes.items; earlier < note; earlier++)
            if (strcmp(earlier->remedy, note->remedy) == 0)
                line.remedy[0] = '\0';
        pta_cli_fail(&line, 0);
    }
}
