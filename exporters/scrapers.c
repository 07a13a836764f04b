#include "exporters/scrapers.h"

#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "exporters/base/labels.h"

/* Pyroscope's are 16,000 samples, and 4 MiB before compression. */
#define MAX_STACKS 15000
#define MAX_BYTES (3840 * PTA_KIB)

/* The most that these take in pprof's encoding, texts aside. */
#define STACK_BYTES 32
#define LABEL_BYTES 8
#define REFERENCE_BYTES 3
#define LOCATION_BYTES 32
#define FUNCTION_BYTES 24

struct estimate {
    struct pta_map frames, functions, texts; /* that have been counted */
    size_t bytes;
    bool failed;
};

static bool is_new(struct estimate *estimate, struct pta_map *counted, uint64_t key)
{
    if (pta_map_get(counted, key))
        return false;
    estimate->failed |= !pta_map_put(counted, key, 1);
    return true;
}

static void count_text(struct estimate *estimate, const struct pta_catalog *catalog, uint32_t text)
{
    if (is_new(estimate, &estimate->texts, text))
        estimate->bytes += strlen(pta_catalog_text(catalog, text));
}

static void count_frame(struct estimate *estimate, const struct pta_catalog *catalog, uint32_t id)
{
    estimate->bytes += REFERENCE_BYTES;
    if (!is_new(estimate, &estimate->frames, id))
        return;
    const struct pta_frame *frame = pta_catalog_frame(catalog, id);
    estimate->bytes += LOCATION_BYTES;
    if (!is_new(estimate, &estimate->functions, (uint64_t)frame->function << 32 | frame->file))
        return;
    estimate->bytes += FUNCTION_BYTES;
    count_text(estimate, catalog, pta_catalog_function(catalog, frame->function)->name);
    count_text(estimate, catalog, frame->file);
}

/* 1 if it does, 0 if not, or -ENOMEM. */
static int fits(const struct pta_report *report)
{
    size_t count = pta_report_stack_count(report), labels = 1;
    if (count > MAX_STACKS)
        return 0;
    struct pta_label label;
    for (const char *rest = report->origin.labels; pta_next_label(&rest, &label);)
        labels++;
    struct estimate estimate = { .bytes = count * (STACK_BYTES + labels * LABEL_BYTES) };
    for (size_t i = 0; i < count && estimate.bytes <= MAX_BYTES; i++) {
        struct pta_stack stack = pta_report_stack(report, i);
        count_text(&estimate, report->catalog, stack.thread_name);
        for (uint32_t depth = 0; depth < stack.depth; depth++)
            count_frame(&estimate, report->catalog, stack.frames[depth]);
    }
    pta_map_free(&estimate.frames);
    pta_map_free(&estimate.functions);
    pta_map_free(&estimate.texts);
    return estimate.failed ? -ENOMEM : estimate.bytes <= MAX_BYTES;
}

int pta_fit_for_scrapers(struct pta_report *report)
{
    for (;;) {
        int result = fits(report);
        if (result != 0 || (result = pta_report_coarsen(report)) < 0)
            return result < 0 ? result : 0;
    }
}
