#include "agent/family/birth.h"

#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decode/base/user.h"

/* A wrapper often ends before its child's agent starts, so this can't wait until then. */
static void note_parent(struct pta_birth *birth, const struct pta_listen_address *setting)
{
    pid_t pid = birth->first.parent;
    if (pid <= 0)
        return;
    enum pta_preloading found = pta_process_preloading(pid, setting);
    if (!pta_process_facts(pid, &birth->parent))
        return;
    birth->parent_is_kin = found == PTA_PRELOADED_ALIKE;
    if (!birth->parent_is_kin && (found == PTA_NO_ENVIRONMENT || birth->parent.is_ending))
        birth->parent.pid = 0;
}

void pta_birth_note(struct pta_birth *birth, const struct pta_listen_address *setting,
                    pid_t named_root)
{
    *birth = (struct pta_birth){ .user = pta_own_user(), .named_root = named_root };
    if (!pta_process_facts(0, &birth->first))
        birth->first = (struct pta_process_facts){ .pid = getpid() };
    if (!named_root)
        note_parent(birth, setting);
    struct stat space;
    if (stat("/proc/self/ns/pid", &space) == 0)
        birth->pid_namespace = space.st_ino;
    if (getrandom(&birth->key, sizeof birth->key, GRND_NONBLOCK) != sizeof birth->key)
        birth->key = (struct pta_family_key){ 0 }; /* proves nothing */
}
