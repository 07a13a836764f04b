#include "agent/family/kin.h"

#include <dirent.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "agent/capture/sysfs.h"
#include "agent/family/listener.h"
#include "decode/base/buffer.h"
#include "decode/base/user.h"
#include "decode/base/util.h"

#define MAX_GENERATIONS 256
#define EXEC_MS 10
#define OVERFLOW_USER 65534

static uint64_t scope_of(const struct pta_listen_address *setting)
{
    char url[PTA_URL_SIZE];
    pta_listener_url(setting, url);
    return crc32(setting->is_default, (const unsigned char *)url, (unsigned)strlen(url));
}

void pta_add_children(pid_t pid, pta_pids *pids)
{
    char pattern[48];
    glob_t lists = { 0 };
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", pid);
    glob(pattern, GLOB_NOSORT, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        struct pta_buffer text = { 0 };
        char *at = pta_buffer_read_file(&text, lists.gl_pathv[i], PTA_MIB) == 0 ? text.bytes : NULL;
        for (pid_t child, *added;
             at && (child = (pid_t)strtol(at, &at, 10)) > 0 && (added = pta_array_push(pids));)
            *added = child;
        pta_buffer_free(&text);
    }
    globfree(&lists);
}

bool pta_has_agent_thread(pid_t pid)
{
    char folder[32], file[NAME_MAX + 8], name[32];
    snprintf(folder, sizeof folder, "/proc/%d/task", pid);
    DIR *tasks = opendir(folder);
    bool found = false;
    for (struct dirent *task; tasks && !found && (task = readdir(tasks));) {
        snprintf(file, sizeof file, "%s/comm", task->d_name);
        found = strtol(task->d_name, NULL, 10) != pid &&
                pta_sysfs_text(folder, file, name, sizeof name) && strncmp(name, "ptagent", 7) == 0;
    }
    if (tasks)
        closedir(tasks);
    return found;
}

/* Where the environment is hidden or overwritten, the setting is taken to be the same. */
static bool has_same_agent(pid_t pid, const struct pta_listen_address *setting)
{
    enum pta_preloading found = pta_process_preloading(pid, setting);
    for (int i = 0; i < EXEC_MS && found == PTA_NO_ENVIRONMENT && poll(NULL, 0, 1) == 0; i++)
        found = pta_process_preloading(pid, setting);
    return found == PTA_PRELOADED_ALIKE ||
           (found <= PTA_NOT_PRELOADED && pta_has_agent_thread(pid));
}

static bool find_parent(const struct pta_process_facts *child, struct pta_process_facts *parent)
{
    return child->parent > 0 && pta_process_facts(child->parent, parent) && !parent->has_ended &&
           parent->start <= child->start;
}

/* Whoever starts another user's program, as through sudo, gains no rights over it. */
static bool is_within_rights(pid_t parent, pid_t child)
{
    uid_t user = pta_user_of(parent, 0);
    return user == 0 || user == pta_user_of(child, user);
}

static void climb(struct pta_process_facts *top, const struct pta_listen_address *setting)
{
    struct pta_process_facts parent;
    for (int i = 0; i < MAX_GENERATIONS && find_parent(top, &parent) &&
                    has_same_agent(parent.pid, setting) && is_within_rights(parent.pid, top->pid);
         i++)
        *top = parent;
}

pid_t pta_kin_top_of(pid_t pid, const struct pta_listen_address *setting)
{
    struct pta_process_facts top = { .pid = pid };
    if (pta_process_facts(pid, &top))
        climb(&top, setting);
    return top.pid;
}

static bool is_orphan(const struct pta_process_facts *process)
{
    struct pta_process_facts parent;
    if (process->group == process->pid || process->parent <= 0)
        return false;
    if (!find_parent(process, &parent) || parent.is_ending || parent.session != process->session)
        return true;
    struct pta_process_facts leader;
    return parent.pid == 1 && process->group && !pta_process_facts(process->group, &leader);
}

uid_t pta_user_of(pid_t pid, uid_t otherwise)
{
    char path[32];
    struct pta_buffer status = { 0 };
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    const char *line =
        pta_buffer_read_file(&status, path, PTA_MIB) == 0 ? strstr(status.bytes, "\nUid:") : NULL;
    uid_t user = line ? (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10) : otherwise;
    pta_buffer_free(&status);
    return user;
}

void pta_kin_find(struct pta_kin *kin, struct pta_birth *birth,
                  const struct pta_listen_address *setting)
{
    *kin = (struct pta_kin){ .scope = birth->pid_namespace << 32 | scope_of(setting),
                             .top = birth->first,
                             .user = pta_own_user(),
                             .founder = birth->user };
    if (birth->named_root) {
        pta_process_facts(birth->named_root, &kin->top);
    } else {
        if (birth->parent_is_kin && is_within_rights(birth->parent.pid, birth->first.pid))
            kin->top = birth->parent;
        climb(&kin->top, setting);
        /* One that was started by a stranger is no orphan of a wrapper, whatever became of that. */
        bool had_stranger = kin->top.pid == birth->first.pid && birth->parent.pid > 1 &&
                            birth->parent.session == birth->first.session;
        kin->is_orphan = !had_stranger && is_orphan(&kin->top);
    }
    if (kin->top.pid != birth->first.pid && pta_user_of(kin->top.pid, birth->user) == 0)
        kin->founder = 0;
    if (!birth->family_id)
        birth->family_id = pta_process_id(&kin->top);
}

bool pta_kin_root_lives(const struct pta_kin *kin)
{
    struct pta_process_facts now;
    return pta_process_facts(kin->top.pid, &now) && now.start == kin->top.start && !now.has_ended;
}

pid_t pta_kin_orphan_group(const struct pta_kin *kin)
{
    return getpgid(0) == kin->top.group && (kin->is_orphan || !pta_kin_root_lives(kin))
               ? kin->top.group
               : 0;
}

/* In a user namespace, every user without a mapping looks like the overflow user. */
static bool maps_every_user(void)
{
    char map[128];
    return !pta_sysfs_text("/proc/thread-self", "uid_map", map, sizeof map) ||
           strstr(map, " 4294967295");
}

bool pta_kin_trusts(const struct pta_kin *kin, uid_t user)
{
    return (user == 0 || user == kin->user || user == kin->founder) &&
           (user != OVERFLOW_USER || maps_every_user());
}

bool pta_kin_is_proven(const struct pta_kin *kin, pid_t pid,
                       bool (*is_member)(pid_t pid, const void *context), const void *context)
{
    struct pta_process_facts process, parent;
    if (pid <= 0 || !pta_process_facts(pid, &process))
        return false;
    for (int i = 0; i < MAX_GENERATIONS; i++, process = parent) {
        if (process.pid == getpid() || (is_member && is_member(process.pid, context)) ||
            (process.pid == kin->top.pid && process.start == kin->top.start) ||
            (process.group == kin->top.group && (kin->is_orphan || process.group == kin->top.pid) &&
             is_orphan(&process)))
            return true;
        if (!find_parent(&process, &parent))
            break;
    }
    return false;
}

bool pta_keys_match(const struct pta_family_key *a, const struct pta_family_key *b)
{
    return (a->words[0] | a->words[1]) &&
           !((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1]));
}
