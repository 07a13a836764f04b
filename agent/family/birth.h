/* What a process knows of its family and hands down across fork. It lives in the stub, so a parent
 * may fork before its own agent has started. Needs only libc.
 *
 * Threads: the stub notes the birth before any agent thread runs; the rest is the family's. */
#pragma once

#include "agent/family/process.h"

struct pta_sheet;

struct pta_family_key {
    uint64_t words[2];
};

struct pta_birth {
    /* The process that loaded the stub, as it was then: this one, or one it was forked from. */
    struct pta_process_facts first;
    struct pta_process_facts parent; /* its parent then; a `pid` of 0 if that is unknown */
    bool parent_is_kin;              /* it was preloaded with the same listen setting */
    uid_t user;
    uint64_t pid_namespace;
    pid_t named_root;          /* for an attached agent; otherwise 0, and ancestry decides */
    struct pta_family_key key; /* proves kinship to a server of another user */

    /* Learnt later; 0 until then. */
    uint64_t family_id;
    bool was_served;                          /* the family has answered, */
    _Atomic uint16_t port;                    /* at this port, in network order, unless at a path */
    const struct pta_sheet *_Atomic counters; /* the latest server's, mapped read-only */
};

/* Once, as the stub is preloaded or attached; a forked child keeps its parent's copy unchanged.
 * `named_root` is 0 when preloaded, and the process that was asked for when attached. */
void pta_birth_note(struct pta_birth *birth, const struct pta_listen_address *setting,
                    pid_t named_root);
