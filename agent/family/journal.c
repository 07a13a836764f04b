#include "agent/family/journal.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Added to a process's name: it has ended in good order, though it may still be seen. */
#define HAS_LEFT (UINT64_C(1) << 63)

bool pta_shares_output(const struct pta_family *family)
{
    const char *output = family->link->settings.output;
    return *output && !strstr(output, "%p");
}

static bool find_path(const struct pta_family *family, char path[static PATH_MAX])
{
    const char *output = family->link->settings.output, *name = strrchr(output, '/');
    return pta_shares_output(family) && name &&
           snprintf(path, PATH_MAX, "%.*s/.%s.family", (int)(name - output), output, name + 1) > 0;
}

static bool names(const struct pta_archive *archive, uint64_t id)
{
    pta_array_each (record, &archive->records)
        if (record->type == PTA_RELATIVE && record->member == id)
            return true;
    return false;
}

static void add_name(struct pta_archive *archive, uint64_t id)
{
    pta_archive_add(archive, (struct pta_record){ .type = PTA_RELATIVE, .member = id },
                    (struct pta_reader){ 0 });
}

/* False for a process that is ending, or couldn't open the file. */
static bool add_process(struct pta_family *family, pid_t pid)
{
    struct pta_process_facts process;
    if (pid <= 0 || !pta_process_facts(pid, &process) || process.is_ending ||
        names(&family->archive, pta_process_id(&process) | HAS_LEFT) ||
        pta_user_of(pid, family->kin.user) != family->kin.user)
        return false;
    add_name(&family->archive, pta_process_id(&process));
    return true;
}

bool pta_journal_names(const struct pta_family *family, uint64_t id)
{
    return names(&family->archive, id);
}

void pta_journal_note_left(struct pta_family *family, pid_t pid)
{
    struct pta_process_facts process;
    if (pid > 0 && pta_process_facts(pid, &process))
        add_name(&family->archive, pta_process_id(&process) | HAS_LEFT);
}

void pta_load_archive(struct pta_family *family, bool create)
{
    struct pta_archive *archive = &family->archive;
    uint64_t family_id = family->link->birth.family_id;
    char path[PATH_MAX];
    bool has_path = find_path(family, path);
    if (has_path && archive->file < 0 && pta_archive_open_file(archive, path, false)) {
        /* Otherwise it is another family's, which was killed or writes to the same place. */
        if (!names(archive, family_id) && !names(archive, pta_process_id(&family->kin.top)))
            pta_archive_hold(archive, -1);
    }
    if (has_path && create && archive->file < 0 && !archive->stowed.size) {
        unlink(path);
        pta_archive_open_file(archive, path, true);
    }
    pta_archive_load(archive, create);
    if (has_path) {
        add_name(archive, family_id);
        add_process(family, getpid());
    }
    pta_set_lineage(family, archive->lineage);
}

bool pta_journal_bequeath(struct pta_family *family)
{
    bool found = false;
    pta_pids children = { 0 };
    pta_add_children(getpid(), &children);
    if (children.count && !family->archive.lineage)
        pta_load_archive(family, true);
    pta_array_each (child, &children)
        found |= add_process(family, *child);
    pta_array_free(&children);
    pta_array_each (entry, &family->hub->members)
        found |= pta_is_member(*entry) && add_process(family, (*entry)->peer.pid);
    pta_journal_note_left(family, getpid());
    return found || (family->kin.top.pid != getpid() && pta_kin_root_lives(&family->kin) &&
                     add_process(family, family->kin.top.pid));
}

void pta_journal_remove(const struct pta_family *family)
{
    char path[PATH_MAX];
    if (find_path(family, path))
        unlink(path);
}
