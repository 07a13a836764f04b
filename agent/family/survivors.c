#include "agent/family/survivors.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/family/board.h"
#include "decode/base/now.h"

#define MAX_RELATIVES 1024
#define LOOK_NS (100 * PTA_MILLISECOND)
/* A survivor that is stopped may stay so for good. */
#define PATIENCE_NS (10 * PTA_SECOND)

static bool may_have_counters(pid_t pid)
{
    int is_followed = pta_board_is_followed_by(pid);
    return is_followed < 0 ? pta_has_agent_thread(pid) : is_followed;
}

/* Each network namespace has a file of its own here, and every user may look at it. */
static bool is_in_another_network(pid_t pid)
{
    char path[32];
    struct stat theirs, ours;
    snprintf(path, sizeof path, "/proc/%d/net/unix", pid);
    return stat(path, &theirs) == 0 && stat("/proc/thread-self/net/unix", &ours) == 0 &&
           theirs.st_ino != ours.st_ino;
}

static bool would_join(const struct pta_kin *kin, pid_t pid)
{
    if (is_in_another_network(pid))
        return false;
    uid_t user = pta_user_of(pid, kin->user);
    return user == kin->user || kin->user == 0 || (kin->user == kin->founder && user != 0);
}

static void add_orphans(const struct pta_kin *kin, pta_pids *relatives)
{
    pid_t group = pta_kin_orphan_group(kin), *added;
    DIR *processes = group ? opendir("/proc") : NULL;
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && getpgid(pid) == group && pta_kin_is_proven(kin, pid, NULL, NULL) &&
            (added = pta_array_push(relatives)))
            *added = pid;
    }
    if (processes)
        closedir(processes);
}

void pta_survivors_find(struct pta_survivors *survivors, const struct pta_kin *kin,
                        const struct pta_listen_address *setting)
{
    *survivors = (struct pta_survivors){ .until_ns = pta_now_ns() + PATIENCE_NS };
    pta_pids relatives = { 0 };
    pid_t *first = pta_array_push(&relatives);
    if (!first)
        return;
    *first = pta_kin_root_lives(kin) ? kin->top.pid : getpid();
    add_orphans(kin, &relatives);
    for (size_t i = 0; i < pta_min(relatives.count, MAX_RELATIVES) &&
                       survivors->count < PTA_COUNT(survivors->pids);
         i++) {
        pid_t pid = relatives.items[i];
        if (pid != getpid()) {
            if (pta_survivors_include(survivors, pid) ||
                pta_process_preloading(pid, setting) == PTA_PRELOADED_ELSEWHERE)
                continue;
            if (would_join(kin, pid) && may_have_counters(pid))
                survivors->pids[survivors->count++] = pid;
        }
        pta_add_children(pid, &relatives);
    }
    pta_array_free(&relatives);
}

bool pta_survivors_include(const struct pta_survivors *survivors, pid_t pid)
{
    for (size_t i = 0; i < survivors->count; i++)
        if (survivors->pids[i] == pid)
            return true;
    return false;
}

void pta_survivors_strike(struct pta_survivors *survivors, pid_t pid)
{
    for (size_t i = survivors->count; i-- > 0;)
        if (survivors->pids[i] == pid)
            survivors->pids[i] = survivors->pids[--survivors->count];
}

bool pta_survivors_remain(struct pta_survivors *survivors)
{
    uint64_t now = pta_now_ns();
    if (now >= survivors->until_ns)
        survivors->count = 0;
    if (now >= survivors->next_look_ns) {
        survivors->next_look_ns = now + LOOK_NS;
        while (survivors->count && !may_have_counters(survivors->pids[survivors->count - 1]))
            survivors->count--;
    }
    return survivors->count;
}
