#include "agent/family/birth.h"

#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

void pta_birth_note(struct pta_birth *birth, pid_t named_root)
{
    *birth = (struct pta_birth){ .user = geteuid(), .named_root = named_root };
    if (!pta_process_facts(0, &birth->first))
        birth->first = (struct pta_process_facts){ .pid = getpid() };
    struct stat space;
    if (stat("/proc/self/ns/pid", &space) == 0)
        birth->pid_namespace = space.st_ino;
    if (getrandom(&birth->key, sizeof birth->key, GRND_NONBLOCK) != sizeof birth->key)
        birth->key = (struct pta_family_key){ 0 }; /* proves nothing */
}
