/* perf.data, in file or pipe format. */
#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/perf_stream.h"

#define MAX_IDS (1 << 20)

static bool section_of(const struct pta_input *input, struct pta_perf_section section,
                       struct pta_reader *reader)
{
    bool fits = section.offset <= input->size && section.size <= input->size - section.offset;
    *reader = fits ? pta_reader_of(input->bytes + section.offset, section.size)
                   : pta_reader_of(input->bytes, 0);
    return fits;
}

static bool read_attrs(struct pta_perf_stream *stream, const struct pta_perf_header *header)
{
    struct pta_reader list, ids;
    struct pta_perf_section section;
    if (header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof section ||
        !section_of(stream->input, header->attrs, &list))
        return false;
    size_t size = header->attr_size - sizeof section;
    uint64_t id_bytes = 0;
    for (const void *attr; (attr = pta_reader_take(&list, size));) {
        pta_reader_copy(&list, &section, sizeof section);
        if (section_of(stream->input, section, &ids) &&
            (id_bytes += section.size) > MAX_IDS * sizeof(uint64_t))
            return false;
        pta_perf_stream_attr(stream, pta_reader_of(attr, size), ids);
    }
    return stream->attrs.count > 0;
}

static void read_features(struct pta_perf_stream *stream, const struct pta_perf_header *header)
{
    const struct pta_input *input = stream->input;
    uint64_t start = header->data.offset + header->data.size;
    struct pta_reader table = pta_reader_of(input->bytes + start, input->size - start), body;
    for (uint64_t features = header->features[0]; features; features &= features - 1) {
        struct pta_perf_section section;
        pta_reader_copy(&table, &section, sizeof section);
        if (table.failed || !section_of(input, section, &body)) {
            pta_recording_damage(stream->builder->recording, input->name, start,
                                 "the description of the machine and its build IDs is cut");
            return;
        }
        pta_perf_stream_feature(stream, (uint64_t)__builtin_ctzll(features), body);
    }
}

static void mark_lanes_cut(struct pta_builder *builder)
{
    pta_array_each (lane, &builder->lanes)
        (*lane)->is_cut = true;
}

static int read_sections(struct pta_perf_stream *stream, struct pta_error *error)
{
    const struct pta_input *input = stream->input;
    struct pta_perf_header header = { 0 };
    memcpy(&header, input->bytes, pta_min(input->size, sizeof header));
    if (header.size == PTA_PERF_PIPE_HEADER_SIZE && input->size >= header.size) {
        pta_perf_stream_read(stream, header.size, input->size);
        return 0;
    }
    if (input->size < sizeof header || header.data.offset > input->size ||
        !read_attrs(stream, &header))
        return pta_fail(error, EBADMSG, "copy or record it again",
                        "%s is cut or damaged in its header, before offset %zu", input->name,
                        (size_t)pta_min(input->size, pta_max(header.data.offset, sizeof header)));

    /* perf fills in the size last, so one that was killed leaves 0. */
    bool is_whole = header.data.size && header.data.size <= input->size - header.data.offset;
    uint64_t end = is_whole ? header.data.offset + header.data.size : input->size;
    bool ends_well = pta_perf_stream_read(stream, header.data.offset, end);
    if (is_whole) {
        read_features(stream, &header);
        return 0;
    }
    mark_lanes_cut(stream->builder);
    if (ends_well)
        pta_recording_damage(stream->builder->recording, input->name, end,
                             header.data.size ? "the data is cut short" : "perf never finished it");
    return 0;
}

static bool is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* The upper half of `config` names the kind of core. */
static bool is_cycles(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
}

/* Two kinds of event would count the same time twice, so the first that measures it is taken. */
static void choose_profile(struct pta_perf_stream *stream)
{
    struct pta_recording *recording = stream->builder->recording;
    const struct perf_event_attr *chosen = NULL;
    for (size_t i = 0; i < stream->attrs.count; i++) {
        const struct perf_event_attr *attr = &stream->attrs.items[i];
        if (!attr->sample_period || (!is_clock(attr) && !is_cycles(attr)))
            continue;
        if (!chosen)
            chosen = attr;
        struct pta_recorded_event *event = recording->events.items[i];
        event->is_profile =
            attr->type == chosen->type && (uint32_t)attr->config == (uint32_t)chosen->config;
        event->counts_ns = is_clock(attr);
        *(attr->freq ? &event->frequency : &event->period) = attr->sample_period;
    }
    if (chosen && (chosen->freq || is_clock(chosen)))
        recording->origin.sample_period_ns =
            chosen->freq ? PTA_SECOND / chosen->sample_freq : chosen->sample_period;
}

static int configure_trace(struct pta_perf_stream *stream, struct pta_error *error)
{
    struct pta_builder *builder = stream->builder;
    struct pta_pt_config *config = &builder->recording->config;
    const struct pta_perf_pt_info *pt = &stream->pt;
    if (pt->type && pt->type != PTA_AUXTRACE_INTEL_PT)
        return pta_fail(error, ENOTSUP, "record with -e intel_pt//",
                        "%s holds a trace of another kind than Intel PT", stream->input->name);
    builder->recording->is_snapshot = pt->is_snapshot;
    config->tsc_art_numerator = (uint32_t)pt->tsc_art_numerator;
    config->tsc_art_denominator = (uint32_t)pt->tsc_art_denominator;
    config->nominal_ratio = (uint8_t)pt->nominal_ratio;
    config->filtered = pt->filter_size;
    pta_array_each (attr, &stream->attrs) {
        if (!pt->type || attr->type != pt->pmu_type)
            continue;
        builder->knows_settings = true;
        config->tsc = attr->config & pt->tsc_bit;
        config->mtc = attr->config & pt->mtc_bit;
        config->cyc = attr->config & pt->cyc_bit;
        config->mtc_period = attr->config >> PTA_CONFIG_MTC_PERIOD_SHIFT & 0xf;
        config->cyc_threshold = attr->config >> PTA_CONFIG_CYC_THRESHOLD_SHIFT & 0xf;
        config->kernel = !attr->exclude_kernel;
    }
    return 0;
}

/* They are put in time order with the others later. */
static int read_unpacked(struct pta_perf_stream *stream, struct pta_error *error)
{
    const struct pta_input *file = stream->input;
    struct pta_input records;
    int result = pta_unpacker_finish(stream->unpacker, &records, error);
    stream->unpacker = NULL;
    if (result <= 0)
        return result;
    pta_builder_adopt(stream->builder, &records);
    if (stream->builder->failed)
        return pta_fail_memory(error);
    stream->input = &records;
    pta_perf_stream_read(stream, 0, records.size);
    stream->input = file;
    return 0;
}

/* A sample's copy of the ring may hold any thread's trace, and nothing in it tells whose. */
static int check_aux_samples(const struct pta_perf_stream *stream, struct pta_error *error)
{
    struct pta_recording *recording = stream->builder->recording;
    bool has_aux_samples = false, has_profile = false;
    pta_array_each (event, &recording->events) {
        has_aux_samples |= ((*event)->layout.sample_type & PERF_SAMPLE_AUX) != 0;
        has_profile |= (*event)->is_profile;
    }
    if (!has_aux_samples)
        return 0;
    struct pta_error note;
    int result = pta_fail(has_profile ? &note : error, ENOTSUP,
                          "record without --aux-sample; with -S, perf takes snapshots on a signal",
                          "the traces inside the samples of %s are not read", stream->input->name);
    if (has_profile)
        pta_recording_note(recording, &note);
    return has_profile ? 0 : result;
}

int pta_read_perf_file(struct pta_builder *builder, const struct pta_input *input,
                       struct pta_error *error)
{
    struct pta_unpacker unpacker = { .folder = builder->options->spool_folder };
    struct pta_perf_stream stream = { builder, input, .cpu = PTA_PERF_NO_CPU,
                                      .unpacker = &unpacker };
    builder->recording->code_remedy = "the trace is damaged, or perf missed a mapping: record "
                                      "again with a larger ring (perf record -m)";
    /* This fails only before it has read any record. */
    int result = read_sections(&stream, error);
    if (result == 0)
        result = read_unpacked(&stream, error);
    if (result == 0 && stream.is_split)
        result = pta_fail(error, ENOTSUP, "record without --threads",
                          "%s has its samples in several files, which are not read", input->name);
    if (result == 0)
        result = configure_trace(&stream, error);
    if (result == 0) {
        choose_profile(&stream);
        result = check_aux_samples(&stream, error);
    }
    pta_perf_stream_free(&stream);
    return result;
}
