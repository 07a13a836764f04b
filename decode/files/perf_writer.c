#include "decode/files/perf_writer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "decode/base/util.h"
#include "decode/files/perf_filter.h"
#include "decode/files/perf_format.h"

#define PMU_TYPE 8 /* any number past the kernel's fixed ones */
#define CONFIG_PT (1U << 0)
#define CONFIG_CYC (1U << 1)
#define CONFIG_MTC (1U << 9)
#define CONFIG_TSC (1U << 10)
#define CONFIG_NORETCOMP (1U << 11)
#define CONFIG_BRANCH (1U << 13)
#define SAMPLE_TYPE (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER)
#define MAX_TEXT 4095
#define MAX_CALLCHAIN 1024

enum event_id {
    TRACE_ID = 1,
    ANCHOR_ID
};

struct writing {
    const struct pta_perf_export *export;
    struct pta_buffer *out;
    size_t start; /* of the file in the buffer */
    struct pta_perf_time time;
    struct pta_perf_section trace_record;
};

static uint64_t offset_now(const struct writing *writing)
{
    return writing->out->size - writing->start;
}

static void patch(struct writing *writing, uint64_t offset, const void *bytes, size_t size)
{
    if (!writing->out->failed)
        memcpy(writing->out->bytes + writing->start + offset, bytes, size);
}

static void add_word(struct writing *writing, uint64_t word)
{
    pta_buffer_add(writing->out, &word, sizeof word);
}

static void add_halves(struct writing *writing, uint32_t first, uint32_t second)
{
    add_word(writing, (uint64_t)second << 32 | first);
}

static void add_zeroes(struct writing *writing, size_t size)
{
    char *room = pta_buffer_room(writing->out, size);
    if (room) {
        memset(room, 0, size);
        writing->out->size += size;
    }
}

static void align(struct writing *writing)
{
    add_zeroes(writing, -offset_now(writing) % sizeof(uint64_t));
}

static void add_text(struct writing *writing, const char *text)
{
    pta_buffer_add(writing->out, text ? text : "", text ? strnlen(text, MAX_TEXT) : 0);
    add_zeroes(writing, 1);
    align(writing);
}

static void add_task(struct writing *writing)
{
    add_halves(writing, (uint32_t)writing->export->pid, (uint32_t)writing->export->tid);
}

static uint64_t begin_record(struct writing *writing)
{
    add_zeroes(writing, sizeof(struct perf_event_header));
    return offset_now(writing) - sizeof(struct perf_event_header);
}

static void end_record(struct writing *writing, uint64_t start, uint32_t type, uint16_t misc)
{
    struct perf_event_header header = { type, misc, (uint16_t)(offset_now(writing) - start) };
    patch(writing, start, &header, sizeof header);
}

static uint64_t perf_time(const struct writing *writing, uint64_t tsc)
{
    return tsc && writing->time.mult ? pta_perf_time_from_tsc(&writing->time, tsc) : 0;
}

static void end_sideband(struct writing *writing, uint64_t start, uint32_t type, uint16_t misc,
                         uint64_t tsc)
{
    add_task(writing);
    add_word(writing, perf_time(writing, tsc));
    add_word(writing, TRACE_ID);
    end_record(writing, start, type, misc);
}

static uint64_t trace_config(const struct pta_pt_config *config)
{
    uint64_t bits = CONFIG_PT | CONFIG_BRANCH | (config->tsc ? CONFIG_TSC : 0);
    if (config->mtc)
        bits |= CONFIG_MTC | (uint64_t)config->mtc_period << PTA_CONFIG_MTC_PERIOD_SHIFT;
    if (config->cyc)
        bits |= CONFIG_CYC | (uint64_t)config->cyc_threshold << PTA_CONFIG_CYC_THRESHOLD_SHIFT;
    return bits;
}

/* Anchors get an event of their own, and one that claims to count nothing. */
static void add_events(struct writing *writing, struct pta_perf_header *header)
{
    uint64_t ids = offset_now(writing);
    add_word(writing, TRACE_ID);
    add_word(writing, ANCHOR_ID);
    struct perf_event_attr attr = {
        .type = PMU_TYPE,
        .size = PERF_ATTR_SIZE_VER5,
        .config = trace_config(&writing->export->window->config),
        .sample_period = 1,
        .sample_type = SAMPLE_TYPE,
        .exclude_kernel = true,
        .exclude_hv = true,
        .sample_id_all = true,
    };
    header->attr_size = attr.size + sizeof(struct pta_perf_section);
    header->attrs.offset = offset_now(writing);
    for (unsigned i = 0; i < (writing->export->window->anchor_count ? 2U : 1U); i++) {
        pta_buffer_add(writing->out, &attr, attr.size);
        add_word(writing, ids + i * sizeof(uint64_t));
        add_word(writing, sizeof(uint64_t));
        attr.type = PERF_TYPE_SOFTWARE;
        attr.config = PERF_COUNT_SW_DUMMY;
        attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
    }
    header->attrs.size = offset_now(writing) - header->attrs.offset;
}

static void add_trace_info(struct writing *writing)
{
    const struct pta_perf_export *export = writing->export;
    const struct pta_pt_config *config = &export->window->config;
    struct pta_buffer filter = { 0 };
    pta_perf_filter_write(config, export->mappings, export->mapping_count, &filter);
    writing->out->failed |= filter.failed;
    struct pta_perf_pt_info info = {
        .type = PTA_AUXTRACE_INTEL_PT,
        .pmu_type = PMU_TYPE,
        .time_shift = writing->time.shift,
        .time_mult = writing->time.mult ? writing->time.mult : 1, /* perf divides by it */
        .has_time_zero = writing->time.mult != 0,
        .tsc_bit = CONFIG_TSC,
        .noretcomp_bit = CONFIG_NORETCOMP,
        .mtc_bit = CONFIG_MTC,
        .mtc_period_bits = 0xf << PTA_CONFIG_MTC_PERIOD_SHIFT,
        .tsc_art_numerator = config->tsc_art_numerator,
        .tsc_art_denominator = config->tsc_art_denominator,
        .cyc_bit = CONFIG_CYC,
        .nominal_ratio = config->nominal_ratio,
        .filter_size = pta_min(filter.size, MAX_TEXT),
    };
    uint64_t start = begin_record(writing);
    pta_buffer_add(writing->out, &info, sizeof info);
    if (filter.size && !filter.failed)
        add_text(writing, filter.bytes);
    pta_buffer_free(&filter);
    end_record(writing, start, PTA_RECORD_AUXTRACE_INFO, 0);
}

static void add_mapping(struct writing *writing, const struct pta_mapping *mapping)
{
    uint64_t start = begin_record(writing);
    add_task(writing);
    add_word(writing, mapping->start);
    add_word(writing, mapping->end - mapping->start);
    add_word(writing, mapping->file_offset);
    uint32_t id_size = mapping->build_id_size;
    pta_buffer_add(writing->out, &id_size, sizeof id_size);
    pta_buffer_add(writing->out, mapping->build_id, id_size);
    add_zeroes(writing, sizeof mapping->build_id - id_size);
    add_halves(writing, PROT_READ | PROT_EXEC, MAP_PRIVATE);
    add_text(writing, mapping->path);
    bool is_early = mapping->tsc <= writing->export->window->config.reference_tsc;
    end_sideband(writing, start, PERF_RECORD_MMAP2,
                 PERF_RECORD_MISC_USER | (id_size ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0),
                 is_early ? 0 : mapping->tsc);
}

static void add_process(struct writing *writing)
{
    const struct pta_perf_export *export = writing->export;
    char name[16];
    snprintf(name, sizeof name, "%.15s", export->thread_name ? export->thread_name : "");
    uint64_t start = begin_record(writing);
    add_task(writing);
    add_text(writing, name);
    end_sideband(writing, start, PERF_RECORD_COMM, 0, 0);
    /* Readers take the first mapping for the program's. */
    for (int is_main = 1; is_main >= 0; is_main--)
        for (size_t i = 0; i < export->mapping_count; i++)
            if (export->mappings[i].is_main == is_main)
                add_mapping(writing, &export->mappings[i]);
}

static void add_anchor(struct writing *writing, const struct pta_anchor *anchor)
{
    size_t count = pta_min(anchor->count, MAX_CALLCHAIN);
    bool is_complete = anchor->complete && count == anchor->count;
    if (!count)
        return;
    uint64_t start = begin_record(writing);
    add_word(writing, ANCHOR_ID);
    add_word(writing, anchor->addresses[0]);
    add_task(writing);
    add_word(writing, perf_time(writing, anchor->tsc));
    add_word(writing, 1 + count + is_complete);
    add_word(writing, (uint64_t)PERF_CONTEXT_USER);
    for (size_t i = 0; i < count; i++)
        add_word(writing, anchor->addresses[i] + (i > 0));
    /* The outermost frame returns to 0. */
    add_zeroes(writing, is_complete ? sizeof(uint64_t) : 0);
    end_record(writing, start, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER);
}

static void add_trace(struct writing *writing)
{
    const struct pta_window *window = writing->export->window;
    struct pta_perf_auxtrace trace = { .size = (window->size + 7) & ~(size_t)7,
                                       .reference_tsc = window->config.reference_tsc,
                                       .tid = writing->export->tid,
                                       .cpu = UINT32_MAX };
    uint64_t start = begin_record(writing);
    pta_buffer_add(writing->out, &trace, sizeof trace);
    end_record(writing, start, PTA_RECORD_AUXTRACE, 0);
    writing->trace_record = (struct pta_perf_section){ start, offset_now(writing) - start };
    pta_buffer_add(writing->out, window->bytes, window->size);
    align(writing);
}

static void add_feature_text(struct writing *writing, const char *text)
{
    char padded[64] = "";
    uint32_t size = sizeof padded;
    snprintf(padded, sizeof padded, "%s", text);
    pta_buffer_add(writing->out, &size, sizeof size);
    pta_buffer_add(writing->out, padded, size);
}

static void add_feature(struct writing *writing, enum pta_perf_feature feature)
{
    const struct pta_pt_config *config = &writing->export->window->config;
    const struct pta_timebase *timebase = &writing->export->timebase;
    char cpu[64];
    if (feature == PTA_FEATURE_ARCH) {
        add_feature_text(writing, "x86_64");
    } else if (feature == PTA_FEATURE_CPUID) {
        snprintf(cpu, sizeof cpu, "GenuineIntel,%u,%u,%u", config->family, config->model,
                 config->stepping);
        add_feature_text(writing, cpu);
    } else if (feature == PTA_FEATURE_AUXTRACE) {
        add_word(writing, 1);
        pta_buffer_add(writing->out, &writing->trace_record, sizeof writing->trace_record);
    } else {
        struct pta_perf_clock_data clock = { 1, CLOCK_MONOTONIC_RAW, timebase->start_unix_ns,
                                             perf_time(writing, timebase->tsc_start) };
        pta_buffer_add(writing->out, &clock, sizeof clock);
    }
}

static void add_features(struct writing *writing, struct pta_perf_header *header)
{
    static const enum pta_perf_feature features[] = { PTA_FEATURE_ARCH, PTA_FEATURE_CPUID,
                                                      PTA_FEATURE_AUXTRACE,
                                                      PTA_FEATURE_CLOCK_DATA };
    size_t count = PTA_COUNT(features) - !writing->export->timebase.start_unix_ns;
    uint64_t table = offset_now(writing);
    add_zeroes(writing, count * sizeof(struct pta_perf_section));
    for (size_t i = 0; i < count; i++) {
        struct pta_perf_section section = { .offset = offset_now(writing) };
        add_feature(writing, features[i]);
        section.size = offset_now(writing) - section.offset;
        patch(writing, table + i * sizeof section, &section, sizeof section);
        header->features[0] |= UINT64_C(1) << features[i];
    }
}

static struct pta_perf_time conversion_for(uint64_t tsc_hz)
{
    uint32_t shift = 31;
    while (shift && pta_scale(PTA_SECOND, UINT64_C(1) << shift, tsc_hz) > UINT32_MAX)
        shift--;
    return (struct pta_perf_time){ 0, (uint32_t)pta_scale(PTA_SECOND, UINT64_C(1) << shift, tsc_hz),
                                   shift };
}

int pta_perf_write(const struct pta_perf_export *export, struct pta_buffer *out)
{
    struct writing writing = {
        export, out, out->size, conversion_for(export->timebase.tsc_hz), { 0 }
    };
    struct pta_perf_header header = { .size = sizeof header };
    memcpy(header.magic, PTA_PERF_MAGIC, sizeof header.magic);
    add_zeroes(&writing, sizeof header);
    add_events(&writing, &header);

    header.data.offset = offset_now(&writing);
    add_trace_info(&writing);
    add_process(&writing);
    for (size_t i = 0; i < export->window->anchor_count; i++)
        add_anchor(&writing, &export->window->anchors[i]);
    add_trace(&writing);
    header.data.size = offset_now(&writing) - header.data.offset;

    add_features(&writing, &header);
    patch(&writing, 0, &header, sizeof header);
    return out->failed ? -ENOMEM : 0;
}
