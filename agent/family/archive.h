/* What the family's processes have reported, kept so that it outlives them. It is a log in a file
 * that only the server writes and that trusted members hold open, to carry on with. Past its limit,
 * the older half is added up and its lightest rows go to "[other]"; no total changes.
 *
 * Threads: one at a time. */
#pragma once

#include <sys/types.h>

#include "decode/base/buffer.h"
#include "decode/model/query.h"
#include "decode/model/report.h"

struct pta_record {
    uint64_t member; /* 0 for ended processes that were added up */
    uint64_t from_tsc, to_tsc;
    uint64_t offset; /* of its bytes, which follow it in the file */
    uint32_t size;
    uint32_t type; /* PTA_DELTA to PTA_RELATIVE */
    int32_t pid;
    uint32_t unused;
};

struct pta_archive {
    int file;         /* -1 for none */
    uint64_t lineage; /* names it across servers; 0 unless loaded */
    uint64_t start, end, limit, folded_size;
    PTA_ARRAY(struct pta_record) records;
    struct pta_buffer stowed;
};

void pta_archive_init(struct pta_archive *archive, uint64_t limit);
/* Holds a server's file, or with -1 nothing, in place of what it held. */
void pta_archive_hold(struct pta_archive *archive, int file);
/* Holds and loads a file of this user's alone, in place of what it held. `is_new` creates it. */
bool pta_archive_open_file(struct pta_archive *archive, const char *path, bool is_new);
/* Makes ready to read and write what is held or stowed; with neither, `create` starts afresh. */
void pta_archive_load(struct pta_archive *archive, bool create);
/* Closes the file. With `stow`, what is loaded is first copied to the heap, if it fits. */
void pta_archive_close(struct pta_archive *archive, bool stow);

/* `record` needs no offset or size. */
int pta_archive_add(struct pta_archive *archive, struct pta_record record, struct pta_reader bytes);
/* Replaces *bytes with the record's. */
int pta_archive_fetch(const struct pta_archive *archive, const struct pta_record *record,
                      struct pta_buffer *bytes);
/* Adds what matches the query's process and span, leaving out the members that are keys of
 * `skipped`. Returns how many records did, or -errno. */
int pta_archive_read(const struct pta_archive *archive, const struct pta_query *query,
                     enum pta_report_parts parts, const struct pta_map *skipped,
                     struct pta_report *report);
/* Folds the older half if the archive is over its limit. A process that `may_return` keeps totals
 * of its own, since it would otherwise be counted twice. */
void pta_archive_fit(struct pta_archive *archive,
                     bool (*may_return)(const struct pta_record *record, const void *context),
                     const void *context);
