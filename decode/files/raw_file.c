/* A bare Intel PT stream, with the files that the user names beside it. */
#include <errno.h>
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/perf_stream.h"

/* What perf asks for, from per-CPU Intel PT down; each adds 8 bytes to a record. */
static const uint64_t usual_sample_types[] = {
    0,
    PERF_SAMPLE_TID,
    PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
    PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER,
    PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER,
};

/* The size of a record without its sample_id; 0 for a type that doesn't show it. */
static size_t bare_size(const struct pta_perf_record *record, const uint8_t *bytes)
{
    const char *text =
        record->type == PERF_RECORD_COMM ? record->comm.name : record->mmap.mapping.path;
    switch (record->type) {
    case PERF_RECORD_SWITCH:
        return 8;
    case PERF_RECORD_SWITCH_CPU_WIDE:
    case PERF_RECORD_ITRACE_START:
        return 16;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
    case PERF_RECORD_AUX:
        return 32;
    case PERF_RECORD_COMM:
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return (size_t)((const uint8_t *)text - bytes) + (strlen(text) | 7) + 1;
    default:
        return 0;
    }
}

/* Goes by the shortest sample_id, as the records that perf makes up may be padded. */
static uint64_t guess_sample_type(const struct pta_input *input)
{
    const struct pta_perf_layout bare = { 0 };
    struct pta_perf_record record = { 0 };
    size_t words = PTA_COUNT(usual_sample_types) - 1;
    for (size_t at = 0; at < PTA_MIB && pta_perf_record_parse(&bare, input->bytes + at,
                                                              input->size - at, &record) == 0;
         at += record.size) {
        size_t size = bare_size(&record, input->bytes + at);
        if (size && size <= record.size)
            words = pta_min(words, (record.size - size) / sizeof(uint64_t));
    }
    return usual_sample_types[words];
}

void pta_read_sideband(struct pta_builder *builder, const struct pta_input *input,
                       uint64_t sample_type, uint32_t cpu)
{
    struct pta_perf_stream stream = { builder, input, cpu,
                                      .event = builder->recording->events.count };
    struct perf_event_attr attr = { .sample_type =
                                        sample_type ? sample_type : guess_sample_type(input),
                                    .sample_id_all = true };
    pta_perf_stream_attr(&stream, pta_reader_of(&attr, sizeof attr), pta_reader_of(&attr, 0));
    pta_perf_stream_read(&stream, 0, input->size);
    pta_perf_stream_free(&stream);
}

/* The trace is of the thread that the sideband first shows at work, or of its CPU if others ran
 * there too. */
static struct pta_perf_record find_subject(const struct pta_builder *builder)
{
    struct pta_perf_record subject = { .cpu = PTA_PERF_NO_CPU }, record;
    bool has_run = false, is_shared = false;
    pta_array_each (pending, &builder->records) {
        pta_perf_record_parse(&builder->recording->events.items[pending->event]->layout,
                              pending->bytes, pending->size, &record);
        bool runs = record.type == PERF_RECORD_SWITCH ||
                    record.type == PERF_RECORD_SWITCH_CPU_WIDE ||
                    record.type == PERF_RECORD_ITRACE_START;
        if (record.tid > 0 && !has_run && (runs || !subject.tid)) {
            subject = record;
            has_run = runs;
        }
        is_shared |= runs && has_run && record.tid != subject.tid && record.cpu == subject.cpu;
    }
    if (!is_shared)
        subject.cpu = PTA_PERF_NO_CPU;
    return subject;
}

static int pin_elves(struct pta_builder *builder, struct pta_recorded_process *process,
                     struct pta_error *error)
{
    pta_array_each (elf, &builder->options->elves) {
        struct pta_mapping file = { .path = pta_builder_keep(builder, elf->path) };
        int result = pta_builder_map_elf(builder, process, &file, elf->bias, false, error);
        if (result < 0)
            return result;
    }
    pta_array_each (mapping, &process->mappings)
        pta_builder_push(builder, &builder->pinned, *mapping);
    return 0;
}

int pta_read_raw_trace(struct pta_builder *builder, const struct pta_input *input,
                       struct pta_error *error)
{
    const struct pta_recording_options *options = builder->options;
    if (!options->elves.count && !options->sidebands.count)
        return pta_fail(error, EINVAL, "for raw Intel PT, name its code with --elf or --sideband",
                        "%s is neither a perf.data nor an LLDB trace bundle", input->name);
    builder->recording->code_remedy =
        "unless the trace is damaged, give that file with --elf FILE:BIAS";
    pta_array_each (path, &options->sidebands) {
        struct pta_input sideband;
        int result = pta_builder_input(builder, *path, &sideband, error);
        if (result < 0)
            return result;
        pta_read_sideband(builder, &sideband, options->sample_type, PTA_PERF_NO_CPU);
    }
    struct pta_perf_record subject = find_subject(builder);
    struct pta_recorded_thread *thread = pta_builder_thread(builder, subject.pid, subject.tid);
    if (!thread)
        return pta_fail_memory(error);
    pta_builder_add_trace(builder, input, subject.cpu, subject.tid);
    return pin_elves(builder, thread->process, error);
}
