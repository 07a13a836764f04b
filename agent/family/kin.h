/* Who belongs to this process's family, and whom it trusts. Any thread. */
#pragma once

#include "agent/family/protocol.h"
#include "decode/base/array.h"

typedef PTA_ARRAY(pid_t) pta_pids;

struct pta_kin {
    uint64_t scope;               /* the listen setting and the PID namespace */
    struct pta_process_facts top; /* the root, as far as this process can see */
    bool is_orphan;               /* the top's own parent has ended, so it may have kin elsewhere */
    uid_t user;                   /* pta_own_user() as this run began */
    uid_t founder;                /* the user that started the family */
};

/* Also gives birth->family_id a value, if it has none. */
void pta_kin_find(struct pta_kin *kin, struct pta_birth *birth,
                  const struct pta_listen_address *setting);
/* The topmost of the unbroken line of `pid`'s ancestors that have the agent and this setting; `pid`
 * itself if its parent isn't one. */
pid_t pta_kin_top_of(pid_t pid, const struct pta_listen_address *setting);
bool pta_kin_root_lives(const struct pta_kin *kin);
/* The process group of a root that has ended, if this process is still in it; otherwise 0. */
pid_t pta_kin_orphan_group(const struct pta_kin *kin);

void pta_add_children(pid_t pid, pta_pids *pids);
/* Thread names are open to every user, and survive a rewritten environment. */
bool pta_has_agent_thread(pid_t pid);
/* The real user of a process, if /proc tells. */
uid_t pta_user_of(pid_t pid, uid_t otherwise);
/* Whether this process may hand its data to `user`: root, itself, or the founder. */
bool pta_kin_trusts(const struct pta_kin *kin, uid_t user);
/* Whether the kernel bears out that `pid` is a relative: it descends from the root, from this
 * process or from one that `is_member`, which may be NULL, or is an orphan of the root's group. */
bool pta_kin_is_proven(const struct pta_kin *kin, pid_t pid,
                       bool (*is_member)(pid_t pid, const void *context), const void *context);
/* A key of zeroes matches nothing. */
bool pta_keys_match(const struct pta_family_key *a, const struct pta_family_key *b);
