/* Who may ask for what. Threads: the HTTP thread. */
#pragma once

#include <limits.h>

#include "exporters/http/server.h"
#include "exporters/http/token.h"

enum pta_audience {
    PTA_FOR_ANYONE,
    PTA_FOR_METRICS,  /* any local user, or either token */
    PTA_FOR_PROFILES, /* the process's own user, root, or either token */
    PTA_FOR_OWNER,    /* the process's own user, root, or the full token */
};

struct pta_access {
    char token_files[PTA_TOKEN_KINDS][PATH_MAX]; /* "" if unset */
    bool is_local, is_unix;
    uint32_t owner_uid;
};

/* The texts are NULL where the request has none. */
struct pta_visitor {
    int fd;
    const char *token, *host, *origin;
};

int pta_access_init(struct pta_access *access, int listener,
                    const struct pta_access_options *options, struct pta_error *error);
/* 0, or -EACCES where a token would help, or -EPERM. */
int pta_access_check(const struct pta_access *access, const struct pta_visitor *visitor,
                     enum pta_audience audience, struct pta_error *error);
