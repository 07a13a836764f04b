#include "decode/files/perf_stream.h"

#include <string.h>

#include "decode/base/util.h"

#define MAX_EVENTS 4096
#define BUILD_ID_HAS_SIZE (1 << 15)
/* So many plausible headers in a row are taken for records again after damage. */
#define CONVINCING_RUN 3

static size_t left(const struct pta_reader *in)
{
    return (size_t)(in->end - in->at);
}

/* Structures have grown over time: what an older writer didn't know is 0. */
static void copy_prefix(struct pta_reader *in, void *to, size_t size)
{
    memset(to, 0, size);
    pta_reader_copy(in, to, pta_min(size, left(in)));
}

void pta_perf_stream_attr(struct pta_perf_stream *stream, struct pta_reader attr,
                          struct pta_reader ids)
{
    struct pta_builder *builder = stream->builder;
    size_t index = builder->recording->events.count;
    struct perf_event_attr settings;
    copy_prefix(&attr, &settings, sizeof settings);
    if (index >= MAX_EVENTS || !pta_builder_event(builder, pta_perf_layout_of(&settings)))
        return;
    pta_builder_push(builder, &stream->attrs, settings);
    while (left(&ids) >= sizeof(uint64_t))
        builder->failed |= !pta_map_put(&stream->event_index, pta_reader_u64(&ids), index + 1);
}

static void read_attr_record(struct pta_perf_stream *stream, struct pta_reader body)
{
    struct pta_reader ids = body;
    pta_reader_u32(&ids);
    size_t size = pta_min(pta_reader_u32(&ids), left(&body));
    ids = pta_reader_of(body.at + size, left(&body) - size);
    pta_perf_stream_attr(stream, pta_reader_of(body.at, size), ids);
}

static void read_build_id(struct pta_builder *builder, uint16_t misc, struct pta_reader body)
{
    struct pta_build_id id;
    pta_reader_u32(&body); /* pid */
    pta_reader_copy(&body, id.bytes, sizeof id.bytes);
    uint8_t size = (uint8_t)pta_reader_u32(&body);
    id.size = misc & BUILD_ID_HAS_SIZE && size < sizeof id.bytes ? size : sizeof id.bytes;
    const char *path = pta_reader_text(&body);
    uint32_t number = pta_pool_add(&builder->recording->paths, path, strlen(path));
    if (body.failed || !number)
        return;
    pta_builder_push(builder, &builder->build_ids, id);
    if (!builder->failed)
        builder->failed = !pta_map_put(&builder->build_id_index, number, builder->build_ids.count);
}

static void read_build_ids(struct pta_builder *builder, struct pta_reader list)
{
    for (;;) {
        struct perf_event_header header;
        pta_reader_copy(&list, &header, sizeof header);
        size_t size = header.size - sizeof header;
        const void *body = pta_reader_take(&list, size);
        if (!body)
            return;
        read_build_id(builder, header.misc, pta_reader_of(body, size));
    }
}

/* As in "GenuineIntel,6,78,3" or "GenuineIntel-6-4E-3". */
static void read_cpu(struct pta_pt_config *config, struct pta_reader body)
{
    pta_reader_u32(&body);
    const char *text = pta_reader_text(&body);
    char *at = strpbrk(text, ",-");
    if (!at || strncmp(text, "GenuineIntel", strlen("GenuineIntel")) != 0)
        return;
    int base = *at == ',' ? 10 : 16;
    config->family = (uint16_t)strtoul(at + 1, &at, 10);
    config->model = *at ? (uint8_t)strtoul(at + 1, &at, base) : 0;
    config->stepping = *at ? (uint8_t)strtoul(at + 1, &at, base) : 0;
}

void pta_perf_stream_feature(struct pta_perf_stream *stream, uint64_t feature,
                             struct pta_reader body)
{
    struct pta_builder *builder = stream->builder;
    if (feature == PTA_FEATURE_BUILD_ID) {
        read_build_ids(builder, body);
    } else if (feature == PTA_FEATURE_CPUID) {
        read_cpu(&builder->recording->config, body);
    } else if (feature == PTA_FEATURE_DIR_FORMAT) {
        stream->is_split = pta_reader_u64(&body) > 0; /* version 0 is a single file */
    } else if (feature == PTA_FEATURE_CLOCK_DATA) {
        struct pta_perf_clock_data clock;
        pta_reader_copy(&body, &clock, sizeof clock);
        builder->wall_ns = clock.wall_ns;
        builder->wall_perf_time = clock.perf_time;
    }
}

static void read_time_conversion(struct pta_builder *builder, struct pta_reader body)
{
    struct pta_perf_time_conv conversion;
    pta_reader_copy(&body, &conversion, sizeof conversion);
    pta_builder_set_time(builder, conversion.shift, conversion.mult, conversion.zero);
}

static void read_pt_info(struct pta_perf_stream *stream, struct pta_reader body)
{
    struct pta_perf_pt_info *pt = &stream->pt;
    copy_prefix(&body, pt, sizeof *pt);
    if (pt->type == PTA_AUXTRACE_INTEL_PT && pt->filter_size)
        stream->builder->recording->filter =
            pta_builder_keep(stream->builder, pta_reader_text(&body));
    if (pt->type == PTA_AUXTRACE_INTEL_PT && pt->has_time_zero)
        pta_builder_set_time(stream->builder, pt->time_shift, pt->time_mult, pt->time_zero);
}

/* Returns the size of the trace that follows the record. */
static uint64_t read_trace(struct pta_perf_stream *stream, struct pta_reader body, uint64_t room)
{
    struct pta_builder *builder = stream->builder;
    struct pta_perf_auxtrace header;
    pta_reader_copy(&body, &header, sizeof header);
    struct pta_lane *lane = body.failed ? NULL : pta_builder_lane(builder, header.cpu, header.tid);
    if (!lane)
        return 0;
    if (!builder->recording->config.reference_tsc)
        builder->recording->config.reference_tsc = header.reference_tsc;
    lane->is_cut |= header.size > room;
    pta_builder_push(builder, &lane->chunks,
                     (struct pta_chunk){ (const uint8_t *)body.end, pta_min(header.size, room),
                                         header.ring_offset });
    return header.size;
}

static void note_damage(struct pta_perf_stream *stream, uint64_t at, const char *what)
{
    pta_recording_damage(stream->builder->recording, stream->input->name, at, what);
}

static void unpack(struct pta_perf_stream *stream, const struct perf_event_header *header,
                   struct pta_reader body)
{
    uint64_t at = (uint64_t)((const uint8_t *)body.at - stream->input->bytes) - sizeof *header;
    if (header->type == PTA_RECORD_COMPRESSED2) {
        uint64_t size = pta_reader_u64(&body); /* without the padding */
        body = pta_reader_of(body.at, pta_min(size, left(&body)));
    }
    if (!stream->unpacker || !pta_unpacker_add(stream->unpacker, body))
        note_damage(stream, at, "compressed records that can't be unpacked");
}

/* Returns how many bytes follow the record that its header doesn't count. */
static uint64_t read_tool_record(struct pta_perf_stream *stream,
                                 const struct perf_event_header *header, struct pta_reader body,
                                 uint64_t room)
{
    switch (header->type) {
    case PTA_RECORD_AUXTRACE:
        return read_trace(stream, body, room);
    case PTA_RECORD_TRACING_DATA:
        return pta_reader_u32(&body);
    case PTA_RECORD_ATTR:
        read_attr_record(stream, body);
        break;
    case PTA_RECORD_BUILD_ID:
        read_build_id(stream->builder, header->misc, body);
        break;
    case PTA_RECORD_AUXTRACE_INFO:
        read_pt_info(stream, body);
        break;
    case PTA_RECORD_TIME_CONV:
        read_time_conversion(stream->builder, body);
        break;
    case PTA_RECORD_FEATURE: {
        uint64_t feature = pta_reader_u64(&body);
        pta_perf_stream_feature(stream, feature, body);
        break;
    }
    case PTA_RECORD_COMPRESSED:
    case PTA_RECORD_COMPRESSED2:
        unpack(stream, header, body);
        break;
    default:
        break;
    }
    return 0;
}

static bool read_kernel_record(struct pta_perf_stream *stream, const uint8_t *bytes, uint16_t size)
{
    struct pta_builder *builder = stream->builder;
    struct pta_recorded_event **events = builder->recording->events.items;
    size_t event = stream->event;
    if (event >= builder->recording->events.count)
        return false;
    if (stream->attrs.count > 1) {
        uint64_t id = pta_perf_record_id(&events[event]->layout, bytes, size);
        uint64_t known = pta_map_get(&stream->event_index, id);
        event = known ? known - 1 : event;
    }
    struct pta_perf_record record;
    if (pta_perf_record_parse(&events[event]->layout, bytes, size, &record) < 0)
        return false;
    /* There is one at each switch, but only the end of a full ring matters. */
    if (record.type == PERF_RECORD_AUX && !(record.aux.flags & PERF_AUX_FLAG_TRUNCATED))
        return true;
    /* Some versions of perf give the records they make up a time of all ones. */
    uint64_t time = record.time == UINT64_MAX ? 0 : record.time;
    pta_builder_push(
        builder, &builder->records,
        (struct pta_pending_record){ time, bytes, size, (uint16_t)event, stream->cpu });
    return true;
}

/* False if these 8 bytes can't start a record. */
static bool read_header(struct pta_perf_stream *stream, uint64_t at,
                        struct perf_event_header *header)
{
    pta_pager_touch(&stream->builder->pager, stream->input->bytes + at);
    memcpy(header, stream->input->bytes + at, sizeof *header);
    return header->type > 0 && header->type < PTA_RECORD_LIMIT && header->size >= sizeof *header &&
           (header->type >= PTA_RECORD_ATTR || header->size % sizeof(uint64_t) == 0);
}

static bool records_start_at(struct pta_perf_stream *stream, uint64_t at, uint64_t to)
{
    struct perf_event_header header;
    for (int run = 0; run < CONVINCING_RUN && at != to; run++) {
        if (to - at < sizeof header || !read_header(stream, at, &header) || header.size > to - at)
            return false;
        uint64_t size = header.size, trace_size = 0;
        if (header.type == PTA_RECORD_AUXTRACE) {
            if (size != sizeof header + sizeof(struct pta_perf_auxtrace))
                return false;
            memcpy(&trace_size, stream->input->bytes + at + sizeof header, sizeof trace_size);
        }
        at += size + pta_min(trace_size, to - at - size);
    }
    return true;
}

bool pta_perf_stream_read(struct pta_perf_stream *stream, uint64_t from, uint64_t to)
{
    size_t damage_before = stream->builder->recording->damage_count;
    struct perf_event_header header;
    struct pta_progress *progress = stream->builder->recording->progress;
    uint64_t at = from, told = from;
    pta_progress_begin(progress, "reading", to - from);
    while (at < to && !stream->builder->failed) {
        pta_progress_advance(progress, &told, at);
        bool has_header = to - at >= sizeof header;
        if (has_header && (!read_header(stream, at, &header) || header.size > to - at)) {
            uint64_t damage = at;
            while (!records_start_at(stream, ++at, to))
                continue;
            note_damage(stream, damage, at < to ? "an invalid record" : "a cut or invalid record");
            continue;
        }
        if (!has_header) {
            note_damage(stream, at, "a cut record");
            break;
        }
        const uint8_t *bytes = stream->input->bytes + at;
        uint64_t room = to - at - header.size, extra = 0;
        if (header.type >= PTA_RECORD_ATTR)
            extra = read_tool_record(
                stream, &header, pta_reader_of(bytes + sizeof header, header.size - sizeof header),
                room);
        else if (!read_kernel_record(stream, bytes, header.size))
            note_damage(stream, at, "a record that doesn't fit its event's sample type");
        if (extra > room)
            note_damage(stream, to, "the data is cut short");
        at += header.size + pta_min(extra, room);
    }
    return stream->builder->recording->damage_count == damage_before;
}

void pta_perf_stream_free(struct pta_perf_stream *stream)
{
    pta_spill_free(&stream->builder->recording->spill, &stream->attrs);
    pta_map_free(&stream->event_index);
}
