#include "exporters/formats.h"

#include <string.h>
#include <strings.h>

#include "decode/base/units.h"
#include "decode/base/util.h"
#include "exporters/base/text.h"
#include "exporters/page/page.h"
#include "exporters/writers/writer.h"

#define JSON "application/json"
#define TEXT "text/plain; charset=utf-8"
#define BYTES "application/octet-stream"

/* Events that one step may take, when they add little or nothing to the chunk. */
#define EVENTS_PER_STEP 8192

/* clang-format off */
const struct pta_format pta_formats[] = {
    { "json", { ".json" }, JSON,
      PTA_NEEDS_CURSOR, .writer = &pta_trace_writer },
    { "functions", { ".functions.json", ".functions" }, JSON,
      PTA_NEEDS_REPORT, PTA_REPORT_FUNCTIONS, .writer = &pta_functions_writer },
    { "table", { ".txt" }, TEXT,
      PTA_NEEDS_REPORT, PTA_REPORT_FUNCTIONS, .writer = &pta_table_writer },
    { "perfetto", { ".perfetto.json", ".perfetto", ".chrome.json" }, JSON,
      PTA_NEEDS_CURSOR, .writer = &pta_chrome_writer },
    { "pftrace", { ".pftrace", ".perfetto-trace" }, BYTES,
      PTA_NEEDS_CURSOR, .is_binary = true, .is_compressed = true, .writer = &pta_pftrace_writer },
    { "pprof", { ".pb.gz", ".pprof", ".pprof.gz", ".prof" }, BYTES,
      PTA_NEEDS_REPORT, PTA_REPORT_STACKS, .is_binary = true, .is_compressed = true,
      .writer = &pta_pprof_writer },
    { "folded", { ".folded", ".collapsed" }, TEXT,
      PTA_NEEDS_REPORT, PTA_REPORT_STACKS, .writer = &pta_folded_writer },
    { "tree", { ".tree.json" }, JSON,
      PTA_NEEDS_REPORT, PTA_REPORT_STACKS, .writer = &pta_tree_writer },
    { "svg", { ".svg" }, "image/svg+xml",
      PTA_NEEDS_REPORT, PTA_REPORT_STACKS, .writer = &pta_svg_writer },
    { "html", { ".html", ".htm" }, PTA_HTML_TYPE,
      PTA_NEEDS_REPORT | PTA_NEEDS_CURSOR, PTA_REPORT_ALL, .default_limit = 100000,
      .writer = &pta_html_writer },
    { "instructions", { ".instructions" }, TEXT,
      PTA_NEEDS_CURSOR | PTA_NEEDS_INSTRUCTIONS, .writer = &pta_instructions_writer },
    { "perf", { ".data" }, BYTES,
      PTA_NEEDS_RECORDING, .is_binary = true, .writer = &pta_recording_writer },
    { .name = NULL },
};
/* clang-format on */

#define FORMAT_COUNT (PTA_COUNT(pta_formats) - 1)

const struct pta_format *pta_format_named(const char *name, struct pta_error *error)
{
    const char *names[FORMAT_COUNT + 1];
    for (size_t i = 0; i <= FORMAT_COUNT; i++)
        names[i] = pta_formats[i].name;
    unsigned index;
    if (pta_parse_word(name, names, &index))
        return &pta_formats[index];
    char remedy[256] = "use ";
    pta_list_words(remedy + strlen(remedy), sizeof remedy - strlen(remedy), names);
    pta_fail(error, EINVAL, remedy, "there is no format called '%s'", name);
    return NULL;
}

/* A file called functions.json has the ending .functions.json too. */
static bool has_ending(const char *path, const char *ending)
{
    const char *name = basename(path);
    size_t length = strlen(name), tail = strlen(ending);
    if (length + 1 == tail && strchr(ending + 1, '.'))
        return strcasecmp(name, ending + 1) == 0;
    return length >= tail && strcasecmp(name + length - tail, ending) == 0;
}

const struct pta_format *pta_format_of_path(const char *path, struct pta_error *error)
{
    const struct pta_format *best = NULL;
    const char *usual[FORMAT_COUNT + 1] = { 0 };
    size_t longest = 0;
    for (const struct pta_format *format = pta_formats; format->name; format++) {
        usual[format - pta_formats] = format->endings[0];
        for (size_t i = 0; i < PTA_COUNT(format->endings) && format->endings[i]; i++) {
            if (strlen(format->endings[i]) > longest && has_ending(path, format->endings[i])) {
                longest = strlen(format->endings[i]);
                best = format;
            }
        }
    }
    if (!best) {
        char remedy[256] = "end its name with ";
        pta_list_words(remedy + strlen(remedy), sizeof remedy - strlen(remedy), usual);
        pta_fail(error, EINVAL, remedy, "the ending of '%s' names no format", path);
    }
    return best;
}

struct pta_writer *pta_writer_open(const struct pta_format *format, const struct pta_export *input)
{
    struct pta_writer *writer = calloc(1, format->writer->size);
    if (writer) {
        writer->type = format->writer;
        writer->input = *input;
    }
    return writer;
}

int pta_writer_next(struct pta_writer *writer, struct pta_buffer *out)
{
    writer->chunk_end = out->size + PTA_CHUNK_SIZE;
    writer->events_left = EVENTS_PER_STEP;
    int result = writer->type->step(writer, out);
    writer->steps++;
    return out->failed ? -ENOMEM : result;
}

void pta_writer_close(struct pta_writer *writer)
{
    if (writer && writer->type->release)
        writer->type->release(writer);
    free(writer);
}
