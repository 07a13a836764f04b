/* The profile in pprof's format. Each string, function and location is written as it is first met,
 * as a small message of its own. */
#include <string.h>

#include "decode/base/util.h"
#include "exporters/base/gzip.h"
#include "exporters/base/labels.h"
#include "exporters/base/protobuf.h"
#include "exporters/base/text.h"
#include "exporters/writers/tree.h"
#include "exporters/writers/writer.h"
#include "pprof.pb-c.h"

#define MAX_LABELS 32
/* Inlined calls at one address; further ones get a location of their own. */
#define MAX_LINES 32

typedef Pta__Pprof__Profile profile;

/* By the catalog's number. */
struct image {
    uint32_t mapping; /* its id */
    bool has_unnamed, has_lines;
};

struct pprof_writer {
    struct pta_writer base;
    struct pta_gzip gzip;
    struct pta_buffer plain, text;
    struct pta_pool strings, functions, inlined;
    struct pta_map locations; /* by frame, or by 1 << 32 | a run in `inlined` */
    struct image *images;
    size_t image_count, lines_written;
    uint32_t mapping_count;
    Pta__Pprof__Label labels[MAX_LABELS + 1]; /* the last in use is the thread's */
    size_t label_count;
};

static const struct pta_catalog *catalog_of(const struct pprof_writer *writer)
{
    return writer->base.input.report->catalog;
}

static void emit(struct pprof_writer *writer, const profile *piece)
{
    pta_add_message(&writer->plain, &piece->base);
}

/* The number of these bytes, from 1, and whether they are new. */
static uint32_t intern(struct pprof_writer *writer, struct pta_pool *pool, const void *bytes,
                       size_t size, bool *is_new)
{
    size_t known = pool->items.count;
    uint32_t id = pta_pool_add(pool, bytes, size);
    writer->plain.failed |= !id;
    *is_new = id > known;
    return id;
}

static int64_t string_of(struct pprof_writer *writer, const char *text)
{
    writer->text.size = 0;
    pta_add_text(&writer->text, text, PTA_TEXT_PLAIN);
    if (writer->text.failed) {
        writer->plain.failed = true;
        return 0;
    }
    bool is_new;
    uint32_t id = intern(writer, &writer->strings, writer->text.bytes, writer->text.size, &is_new);
    if (is_new) {
        profile piece = PTA__PPROF__PROFILE__INIT;
        piece.n_string_table = 1;
        piece.string_table = &writer->text.bytes;
        emit(writer, &piece);
    }
    return (int64_t)id - 1;
}

static uint64_t function_of(struct pprof_writer *writer, const struct pta_frame *frame)
{
    const uint32_t key[] = { frame->function, frame->file };
    bool is_new;
    Pta__Pprof__Function function = PTA__PPROF__FUNCTION__INIT, *list = &function;
    function.id = intern(writer, &writer->functions, key, sizeof key, &is_new);
    if (is_new) {
        /* Without a system name, pprof leaves the name as it is. */
        function.name =
            string_of(writer, pta_catalog_function_name(catalog_of(writer), frame->function));
        function.filename = string_of(writer, pta_catalog_text(catalog_of(writer), frame->file));
        profile piece = PTA__PPROF__PROFILE__INIT;
        piece.n_function = 1;
        piece.function = &list;
        emit(writer, &piece);
    }
    return function.id;
}

static void write_location(struct pprof_writer *writer, uint64_t id, const uint32_t *frames,
                           uint32_t count)
{
    const struct pta_catalog *catalog = catalog_of(writer);
    Pta__Pprof__Line lines[MAX_LINES], *line_list[MAX_LINES];
    const struct pta_frame *outer = pta_catalog_frame(catalog, frames[0]);
    struct image *image = &writer->images[outer->image < writer->image_count ? outer->image : 0];
    for (uint32_t i = 0; i < count; i++) {
        const struct pta_frame *frame = pta_catalog_frame(catalog, frames[count - 1 - i]);
        lines[i] = (Pta__Pprof__Line)PTA__PPROF__LINE__INIT;
        lines[i].function_id = function_of(writer, frame);
        lines[i].line = frame->line;
        line_list[i] = &lines[i];
        image->has_unnamed |=
            !frame->function || pta_catalog_function(catalog, frame->function)->unnamed;
        image->has_lines |= frame->line != 0;
    }
    Pta__Pprof__Location location = PTA__PPROF__LOCATION__INIT, *list = &location;
    location.id = id;
    location.address = outer->address;
    location.mapping_id = image->mapping;
    location.n_line = count;
    location.line = line_list;
    profile piece = PTA__PPROF__PROFILE__INIT;
    piece.n_location = 1;
    piece.location = &list;
    emit(writer, &piece);
}

/* Of a frame and those inlined into it. */
static uint64_t location_of(struct pprof_writer *writer, const uint32_t *frames, uint32_t count)
{
    bool is_new;
    uint64_t key = count == 1 ? frames[0]
                              : UINT64_C(1) << 32 | intern(writer, &writer->inlined, frames,
                                                           count * sizeof *frames, &is_new);
    uint64_t id = pta_map_get(&writer->locations, key);
    if (!id) {
        id = writer->locations.count + 1;
        writer->plain.failed |= !pta_map_put(&writer->locations, key, id);
        write_location(writer, id, frames, count);
    }
    return id;
}

static void write_sample(struct pprof_writer *writer, const struct pta_stack *stack)
{
    uint64_t locations[PTA_MAX_STACK_DEPTH];
    int64_t values[] = { (int64_t)stack->samples, (int64_t)stack->cpu_ns };
    Pta__Pprof__Label *labels[MAX_LABELS + 1];
    Pta__Pprof__Sample sample = PTA__PPROF__SAMPLE__INIT, *list = &sample;
    for (uint32_t end = stack->depth, start; end; end = start) {
        start = end - 1;
        while (start && end - start < MAX_LINES &&
               pta_catalog_frame(catalog_of(writer), stack->frames[start])->inlined)
            start--;
        locations[sample.n_location_id++] = location_of(writer, stack->frames + start, end - start);
    }
    Pta__Pprof__Label *thread = &writer->labels[writer->label_count];
    thread->str = string_of(writer, pta_catalog_text(catalog_of(writer), stack->thread_name));
    for (; sample.n_label < writer->label_count + (thread->str != 0); sample.n_label++)
        labels[sample.n_label] = &writer->labels[sample.n_label];
    sample.location_id = locations;
    sample.label = labels;
    sample.value = values;
    sample.n_value = pta_weight_of(&writer->base.input.report->origin) == PTA_WEIGHT_CALLS ? 1 : 2;
    profile piece = PTA__PPROF__PROFILE__INIT;
    piece.n_sample = 1;
    piece.sample = &list;
    emit(writer, &piece);
}

static void set_label(struct pprof_writer *writer, const char *name, const char *value)
{
    Pta__Pprof__Label *label = &writer->labels[writer->label_count];
    *label = (Pta__Pprof__Label)PTA__PPROF__LABEL__INIT;
    label->key = string_of(writer, name);
    label->str = string_of(writer, value);
}

static void write_head(struct pprof_writer *writer)
{
    const struct pta_report *report = writer->base.input.report;
    const struct pta_timebase *timebase = &report->origin.timebase;
    enum pta_weight weight = pta_weight_of(&report->origin);
    string_of(writer, "");
    struct pta_label label;
    bool has_own_thread = false;
    for (const char *rest = report->origin.labels;
         writer->label_count < MAX_LABELS && pta_next_label(&rest, &label);) {
        set_label(writer, label.name, label.value);
        writer->label_count += label.value[0] != '\0';
        has_own_thread |= strcmp(label.name, "thread") == 0;
    }
    /* Collectors keep only one label of a name. */
    set_label(writer, has_own_thread ? "thread_name" : "thread", "");

    Pta__Pprof__ValueType count = PTA__PPROF__VALUE_TYPE__INIT, time = count;
    count.type = string_of(writer, weight == PTA_WEIGHT_CPU ? "samples" : "calls");
    count.unit = string_of(writer, "count");
    time.type = string_of(writer, weight == PTA_WEIGHT_CPU ? "cpu" : "traced");
    time.unit = string_of(writer, "nanoseconds");
    profile piece = PTA__PPROF__PROFILE__INIT;
    piece.n_sample_type = weight == PTA_WEIGHT_CALLS ? 1 : 2;
    piece.sample_type = (Pta__Pprof__ValueType *[]){ &count, &time };
    piece.period_type = weight == PTA_WEIGHT_CPU ? &time : &count;
    piece.period = weight == PTA_WEIGHT_CPU ? (int64_t)report->origin.sample_period_ns : 1;
    piece.duration_nanos =
        (int64_t)pta_ticks_to_ns(timebase, pta_since(report->to_tsc, report->from_tsc));
    if (timebase->start_unix_ns)
        piece.time_nanos =
            (int64_t)(timebase->start_unix_ns +
                      (report->from_tsc ? (uint64_t)pta_time_ns(timebase, report->from_tsc) : 0));
    emit(writer, &piece);
}

static void write_mapping(struct pprof_writer *writer, uint32_t id)
{
    const struct pta_catalog *catalog = catalog_of(writer);
    const struct pta_image *image = pta_catalog_image(catalog, id);
    Pta__Pprof__Mapping mapping = PTA__PPROF__MAPPING__INIT, *list = &mapping;
    mapping.id = writer->images[id].mapping;
    mapping.memory_start = image->start;
    mapping.memory_limit = image->end;
    mapping.file_offset = image->file_offset;
    mapping.filename = string_of(writer, pta_catalog_text(catalog, image->path));
    mapping.build_id = string_of(writer, pta_catalog_text(catalog, image->build_id));
    /* pprof looks for names itself only where none of these is set. */
    mapping.has_functions = !writer->images[id].has_unnamed;
    mapping.has_filenames = mapping.has_line_numbers = mapping.has_inline_frames =
        mapping.has_functions && writer->images[id].has_lines;
    profile piece = PTA__PPROF__PROFILE__INIT;
    piece.n_mapping = 1;
    piece.mapping = &list;
    emit(writer, &piece);
}

static void number_mapping(struct pprof_writer *writer, uint32_t id)
{
    writer->images[id].mapping = ++writer->mapping_count;
}

/* The profiled program comes first, and in a family the programs before their libraries. Parca
 * refuses a profile unless the ids count up in the order of the list. */
static void each_mapping(struct pprof_writer *writer,
                         void (*visit)(struct pprof_writer *writer, uint32_t id))
{
    const struct pta_catalog *catalog = catalog_of(writer);
    const char *build_id = writer->base.input.report->origin.build_id;
    for (int rank = 2; rank >= 0; rank--) {
        for (uint32_t id = 1; id < writer->image_count; id++) {
            const struct pta_image *image = pta_catalog_image(catalog, id);
            bool is_own = strcmp(pta_catalog_text(catalog, image->build_id), build_id) == 0;
            if (rank == (image->is_main ? 1 + is_own : 0))
                visit(writer, id);
        }
    }
}

static int step(struct pta_writer *base, struct pta_buffer *out)
{
    struct pprof_writer *writer = (struct pprof_writer *)base;
    const struct pta_report *report = base->input.report;
    if (!base->steps) {
        writer->image_count = report->catalog->images.items.count + 1;
        if (!(writer->images = calloc(writer->image_count, sizeof *writer->images)))
            return -ENOMEM;
        each_mapping(writer, number_mapping);
        write_head(writer);
    }
    size_t count = pta_report_stack_count(report);
    while (writer->lines_written < count && writer->plain.size < PTA_CHUNK_SIZE / 2 &&
           !writer->plain.failed) {
        struct pta_stack stack = pta_report_stack(report, writer->lines_written++);
        write_sample(writer, &stack);
    }
    bool is_last = writer->lines_written == count;
    if (is_last)
        each_mapping(writer, write_mapping);
    pta_gzip_add(&writer->gzip, &writer->plain, is_last, out);
    return !is_last;
}

static void release(struct pta_writer *base)
{
    struct pprof_writer *writer = (struct pprof_writer *)base;
    pta_gzip_free(&writer->gzip);
    pta_buffer_free(&writer->plain);
    pta_buffer_free(&writer->text);
    pta_pool_free(&writer->strings);
    pta_pool_free(&writer->functions);
    pta_pool_free(&writer->inlined);
    pta_map_free(&writer->locations);
    free(writer->images);
}

const struct pta_writer_type pta_pprof_writer = { sizeof(struct pprof_writer), step, release };
