#include "agent/family/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/family/channel.h"
#include "agent/family/door.h"
#include "agent/family/protocol.h"
#include "agent/family/shrink.h"
#include "agent/family/wire.h"

#define FIRST_OFFSET 4096
#define MAX_SIZE (1024 * PTA_MIB) /* only traces for an output file come near this */

/* Written after the records it covers, so a server may die at any moment. */
struct head {
    uint64_t lineage, start, end;
};

void pta_archive_init(struct pta_archive *archive, uint64_t limit)
{
    *archive = (struct pta_archive){ .file = -1, .limit = limit };
}

static bool put(const struct pta_archive *archive, const void *bytes, size_t size, uint64_t offset)
{
    return pwrite(archive->file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool get(const struct pta_archive *archive, void *bytes, size_t size, uint64_t offset)
{
    return pread(archive->file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static bool commit(const struct pta_archive *archive)
{
    struct head head = { archive->lineage, archive->start, archive->end };
    return put(archive, &head, sizeof head, 0);
}

static int get_span(const struct pta_archive *archive, uint64_t offset, size_t size,
                    struct pta_buffer *bytes)
{
    bytes->size = 0;
    char *room = pta_buffer_room(bytes, size + 1);
    if (!room)
        return -ENOMEM;
    if (!get(archive, room, size, offset))
        return -EIO;
    bytes->size = size;
    return 0;
}

void pta_archive_hold(struct pta_archive *archive, int file)
{
    if (archive->file >= 0)
        close(archive->file);
    pta_array_free(&archive->records);
    pta_buffer_free(&archive->stowed);
    pta_archive_init(archive, archive->limit);
    archive->file = file;
}

void pta_archive_close(struct pta_archive *archive, bool stow)
{
    struct pta_buffer stowed = archive->stowed;
    struct head head = { archive->lineage, 0, archive->end - archive->start };
    archive->stowed = (struct pta_buffer){ 0 };
    if (stow && archive->lineage && head.end <= 2 * archive->limit &&
        get_span(archive, archive->start, head.end, &stowed) == 0)
        pta_buffer_add(&stowed, &head, sizeof head);
    pta_archive_hold(archive, -1);
    if (stow && stowed.size && !stowed.failed)
        archive->stowed = stowed;
    else
        pta_buffer_free(&stowed);
}

static void unstow(struct pta_archive *archive)
{
    struct head head;
    size_t size = archive->stowed.size - sizeof head;
    struct pta_reader last = pta_reader_of(archive->stowed.bytes + size, sizeof head);
    pta_reader_copy(&last, &head, sizeof head);
    head.start += FIRST_OFFSET;
    head.end += FIRST_OFFSET;
    if (put(archive, archive->stowed.bytes, size, FIRST_OFFSET))
        put(archive, &head, sizeof head, 0);
}

static bool is_sound(const struct pta_record *record)
{
    return record->size <= PTA_MAX_MESSAGE && record->type >= PTA_DELTA &&
           record->type <= PTA_RELATIVE;
}

static void read_records(struct pta_archive *archive)
{
    struct head head;
    if (!get(archive, &head, sizeof head, 0) || !head.lineage || head.start < FIRST_OFFSET ||
        head.start > INT64_MAX / 2 || head.end - head.start > MAX_SIZE)
        head = (struct head){ pta_random_id(), FIRST_OFFSET, FIRST_OFFSET };
    archive->lineage = head.lineage;
    archive->start = archive->end = head.start;
    archive->records.count = 0;
    struct pta_record record, *added;
    while (archive->end < head.end && get(archive, &record, sizeof record, archive->end) &&
           is_sound(&record) && (added = pta_array_push(&archive->records))) {
        record.offset = archive->end + sizeof record;
        archive->end = record.offset + record.size;
        *added = record;
    }
}

bool pta_archive_open_file(struct pta_archive *archive, const char *path, bool is_new)
{
    struct stat status;
    int file = open(
        path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | (is_new ? O_CREAT | O_EXCL : 0), 0600);
    if (file < 0)
        return false;
    /* The folder may be shared with other users. */
    if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
        status.st_uid != geteuid() || status.st_mode & 077) {
        close(file);
        return false;
    }
    pta_archive_hold(archive, file);
    read_records(archive);
    return true;
}

void pta_archive_load(struct pta_archive *archive, bool create)
{
    if (archive->file < 0 && (create || archive->stowed.size)) {
        archive->file = memfd_create("ptagent-archive", MFD_CLOEXEC);
        if (archive->stowed.size)
            unstow(archive);
    }
    pta_buffer_free(&archive->stowed);
    if (archive->file < 0)
        return;
    read_records(archive);
    if (!commit(archive))
        pta_archive_hold(archive, -1);
}

static int append(struct pta_archive *archive, struct pta_record record, struct pta_reader bytes)
{
    record.size = (uint32_t)(bytes.end - bytes.at);
    record.offset = archive->end + sizeof record;
    if (!pta_array_reserve(&archive->records, archive->records.count + 1))
        return -ENOMEM;
    if (record.offset + record.size - archive->start > MAX_SIZE ||
        !put(archive, &record, sizeof record, archive->end) ||
        !put(archive, bytes.at, record.size, record.offset))
        return -ENOSPC;
    archive->records.items[archive->records.count++] = record;
    archive->end = record.offset + record.size;
    return 0;
}

int pta_archive_add(struct pta_archive *archive, struct pta_record record, struct pta_reader bytes)
{
    int result = archive->lineage ? append(archive, record, bytes) : -ENOSPC;
    return result == 0 && !commit(archive) ? -ENOSPC : result;
}

int pta_archive_fetch(const struct pta_archive *archive, const struct pta_record *record,
                      struct pta_buffer *bytes)
{
    return get_span(archive, record->offset, record->size, bytes);
}

static bool is_report(const struct pta_record *record)
{
    return record->type <= PTA_TOTAL_MORE;
}

/* Maps each member to the position, from 1, of its last total, if that lies within the span. */
static int find_totals(const struct pta_archive *archive, const struct pta_query *query,
                       struct pta_map *totals)
{
    pta_array_each (record, &archive->records)
        if (record->type == PTA_TOTAL && record->from_tsc >= query->from_tsc &&
            (!query->to_tsc || record->to_tsc <= query->to_tsc) &&
            !pta_map_put(totals, record->member, (uint64_t)(record - archive->records.items) + 1))
            return -ENOMEM;
    return 0;
}

/* A total stands for everything that its member sent before. */
static bool counts(const struct pta_archive *archive, const struct pta_record *record,
                   const struct pta_map *totals)
{
    uint64_t total = pta_map_get(totals, record->member);
    return is_report(record) && (uint64_t)(record - archive->records.items) + 1 >= total &&
           (total || record->type == PTA_DELTA);
}

static int add_record(const struct pta_archive *archive, const struct pta_record *record,
                      enum pta_report_parts parts, struct pta_report *report)
{
    struct pta_buffer bytes = { 0 };
    int result = pta_archive_fetch(archive, record, &bytes);
    if (result == 0)
        result = pta_wire_get_report(pta_reader_of(bytes.bytes, bytes.size), parts, report);
    pta_buffer_free(&bytes);
    /* A damaged record must not hide the others. */
    return result == -ENOMEM ? result : 0;
}

int pta_archive_read(const struct pta_archive *archive, const struct pta_query *query,
                     enum pta_report_parts parts, const struct pta_map *skipped,
                     struct pta_report *report)
{
    struct pta_map totals = { 0 };
    int result = find_totals(archive, query, &totals), count = 0;
    pta_array_each (record, &archive->records) {
        if (result < 0 || !counts(archive, record, &totals) ||
            pta_map_get(skipped, record->member) || (query->pid && record->pid != query->pid))
            continue;
        count++;
        uint64_t middle = record->from_tsc / 2 + record->to_tsc / 2;
        if (record->type != PTA_DELTA ||
            (middle >= query->from_tsc && (!query->to_tsc || middle <= query->to_tsc)))
            result = add_record(archive, record, parts, report);
    }
    pta_map_free(&totals);
    return result < 0 ? result : count;
}

struct folding {
    const struct pta_archive *old;
    struct pta_archive fresh; /* in the same file, after the old */
    size_t older;             /* how many records are folded */
    struct pta_map totals;
    struct pta_map kept; /* members that keep totals of their own: the position of a record */
};

static int append_report(struct pta_archive *archive, struct pta_record record,
                         const struct pta_report *report)
{
    struct pta_buffer bytes = { 0 };
    size_t position = 0;
    int result = 0, more = 1;
    record.from_tsc = report->from_tsc;
    record.to_tsc = report->to_tsc;
    for (record.type = PTA_TOTAL; more > 0 && result == 0; record.type = PTA_TOTAL_MORE) {
        bytes.size = 0;
        more = pta_wire_put_report(&bytes, report, &position);
        result = more < 0 ? more : append(archive, record, pta_reader_of(bytes.bytes, bytes.size));
    }
    pta_buffer_free(&bytes);
    return result;
}

/* One total for `owner`'s older records; for member 0, for those of all that have ended. */
static int fold(struct folding *folding, struct pta_record owner, size_t room)
{
    struct pta_catalog catalog = { 0 };
    struct pta_report report = { .catalog = &catalog };
    int result = 0;
    bool found = false;
    for (size_t i = 0; i < folding->older && result == 0; i++) {
        const struct pta_record *record = &folding->old->records.items[i];
        if ((pta_map_get(&folding->kept, record->member) ? record->member : 0) == owner.member &&
            counts(folding->old, record, &folding->totals)) {
            found = true;
            result = add_record(folding->old, record, PTA_REPORT_ALL, &report);
        }
    }
    if (found && result == 0 && (result = pta_report_shrink(&report, room)) == 0)
        result = append_report(&folding->fresh, owner, &report);
    pta_report_clear(&report);
    pta_catalog_free(&catalog);
    return result;
}

static int fold_all(struct folding *folding)
{
    const struct pta_archive *old = folding->old;
    int result = fold(folding, (struct pta_record){ 0 }, old->limit / 8);
    for (size_t i = 0; i < folding->older && result == 0; i++)
        if (pta_map_get(&folding->kept, old->records.items[i].member) == i + 1)
            result = fold(folding, old->records.items[i], old->limit / 8 / folding->kept.count);

    struct pta_buffer bytes = { 0 };
    for (size_t i = 0; i < old->records.count && result == 0; i++) {
        const struct pta_record *record = &old->records.items[i];
        if ((i >= folding->older || !is_report(record)) &&
            (result = pta_archive_fetch(old, record, &bytes)) == 0)
            result = append(&folding->fresh, *record, pta_reader_of(bytes.bytes, bytes.size));
    }
    pta_buffer_free(&bytes);
    return result;
}

static int choose_kept(struct folding *folding,
                       bool (*may_return)(const struct pta_record *record, const void *context),
                       const void *context)
{
    struct pta_map judged = { 0 }, unfinished = { 0 };
    int result = 0;
    /* The further pieces of a total count only after a first one. */
    for (size_t i = folding->older; i < folding->old->records.count; i++)
        if (folding->old->records.items[i].type == PTA_TOTAL_MORE &&
            !pta_map_put(&unfinished, folding->old->records.items[i].member, 1))
            result = -ENOMEM;
    for (size_t i = 0; i < folding->older && result == 0; i++) {
        const struct pta_record *record = &folding->old->records.items[i];
        if (!record->member || pta_map_get(&judged, record->member))
            continue;
        bool keeps = pta_map_get(&unfinished, record->member) || may_return(record, context);
        if (!pta_map_put(&judged, record->member, 1) ||
            (keeps && !pta_map_put(&folding->kept, record->member, i + 1)))
            result = -ENOMEM;
    }
    pta_map_free(&judged);
    pta_map_free(&unfinished);
    return result;
}

void pta_archive_fit(struct pta_archive *archive,
                     bool (*may_return)(const struct pta_record *record, const void *context),
                     const void *context)
{
    if (archive->end - archive->start <= pta_max(archive->limit, 2 * archive->folded_size))
        return;
    struct folding folding = { .old = archive, .fresh = *archive };
    struct pta_archive *fresh = &folding.fresh;
    fresh->start = archive->end;
    fresh->records = (__typeof__(fresh->records)){ 0 };
    while (folding.older < archive->records.count &&
           archive->end - archive->records.items[folding.older].offset > archive->limit / 4)
        folding.older++;
    bool done = find_totals(archive, &(struct pta_query){ 0 }, &folding.totals) == 0 &&
                choose_kept(&folding, may_return, context) == 0 && fold_all(&folding) == 0 &&
                commit(fresh);
    struct pta_archive dropped = done ? *archive : *fresh;
    if (done)
        *archive = *fresh;
    fallocate(archive->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)dropped.start,
              (off_t)(dropped.end - dropped.start));
    archive->folded_size = archive->end - archive->start;
    pta_array_free(&dropped.records);
    pta_map_free(&folding.totals);
    pta_map_free(&folding.kept);
}
