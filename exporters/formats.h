/* The output formats: one table for HTTP, `ptagent decode` and PTAGENT_OUTPUT.
 *
 * Threads: a writer runs on the thread that owns its report and cursor. */
#pragma once

#include <jansson.h>

#include "decode/base/buffer.h"
#include "decode/base/error.h"
#include "decode/model/events.h"
#include "decode/model/report.h"

enum pta_format_needs {
    PTA_NEEDS_REPORT = 1,
    PTA_NEEDS_CURSOR = 2,
    PTA_NEEDS_INSTRUCTIONS = 4, /* with a cursor: open it with query.instructions set */
    PTA_NEEDS_RECORDING = 8,
};

/* What a writer reads. All of it is borrowed until the writer is closed. */
struct pta_export {
    const struct pta_report *report;
    struct pta_cursor *cursor;
    const struct pta_buffer *recording; /* a perf.data */
    const json_t *extra; /* NULL, or more members for the top object of json, functions and html */
    uint64_t rows;       /* functions and table: only the hottest so many; 0 for all */
    uint32_t columns;    /* table: the terminal's width; 0 for no limit */
    const char *sort;    /* functions and table: one of pta_sort_names; NULL for the hottest */
    const char *spool_folder; /* json: for long lists of gaps; NULL in a host, to use the heap */
};

struct pta_writer;

struct pta_format {
    const char *name;
    const char *endings[4]; /* of file names; NULL after the last */
    const char *content_type;
    unsigned needs;              /* enum pta_format_needs */
    enum pta_report_parts parts; /* of the report */
    uint64_t default_limit;      /* for query.limit, where more would be of no use; 0 for none */
    bool is_binary;              /* not for a terminal */
    bool is_compressed;
    const struct pta_writer_type *writer;
};

/* json, functions, table, perfetto, pftrace, pprof, folded, tree, svg, html, instructions, perf.
 * Ends with a NULL name. */
extern const struct pta_format pta_formats[];
/* self, total, calls, p50, p99, max, cpu_self, cpu_total, cut_calls, name. Ends with NULL. */
extern const char *const pta_sort_names[];

/* Both ignore letter case, and fail with NULL and an error that lists the valid values. The
 * longest ending wins, so a.perfetto.json is not json. */
const struct pta_format *pta_format_named(const char *name, struct pta_error *error);
const struct pta_format *pta_format_of_path(const char *path, struct pta_error *error);

/* NULL if memory is short. */
struct pta_writer *pta_writer_open(const struct pta_format *format, const struct pta_export *input);
/* Appends the next chunk, in about a millisecond; it may be empty. 1 if there is more, 0 after the
 * last, or -errno. The caller may empty `out` between calls. */
int pta_writer_next(struct pta_writer *writer, struct pta_buffer *out);
/* Accepts NULL. */
void pta_writer_close(struct pta_writer *writer);

/* The whole of it at once: appended to a buffer, or written to a descriptor. */
int pta_export_to_buffer(const struct pta_format *format, const struct pta_export *input,
                         struct pta_buffer *out, struct pta_error *error);
int pta_export_to_fd(const struct pta_format *format, const struct pta_export *input, int fd,
                     struct pta_error *error);
/* The file appears whole or not at all, readable by its owner alone. A path that exists and isn't
 * a regular file, such as /dev/stdout, is written in place. */
int pta_export_to_file(const struct pta_format *format, const struct pta_export *input,
                       const char *path, struct pta_error *error);

/* For a recording without stack samples: gives the report a profile made of the cursor's calls,
 * weighed by their own time, for the formats that need PTA_REPORT_STACKS. Uses the cursor up. */
int pta_profile_from_calls(struct pta_report *report, struct pta_cursor *cursor);

struct pta_backend;

/* All that a live agent holds, as a file in the format of its ending. On the decode thread. */
int pta_export_backend(struct pta_backend *backend, const char *path, struct pta_error *error);
