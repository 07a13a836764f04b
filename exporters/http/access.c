#include "exporters/http/access.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/user.h"
#include "exporters/http/peer.h"

#define SEND_TOKEN "send the token in PTAGENT_TOKEN_FILE as 'Authorization: Bearer TOKEN'"

int pta_access_init(struct pta_access *access, int listener,
                    const struct pta_access_options *options, struct pta_error *error)
{
    int domain = AF_UNSPEC;
    getsockopt(listener, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof domain });
    access->is_unix = domain == AF_UNIX;
    access->is_local = options->is_local;
    access->owner_uid = options->owner_uid;
    const char *paths[PTA_TOKEN_KINDS] = { options->token_file, options->scrape_token_file };
    for (unsigned kind = 0; kind < PTA_TOKEN_KINDS; kind++) {
        snprintf(access->token_files[kind], PATH_MAX, "%s", paths[kind] ? paths[kind] : "");
        int result =
            access->token_files[kind][0] ? pta_token_check_file(kind, paths[kind], error) : 0;
        if (result < 0 && !options->tolerate_tokens)
            return result;
    }
    return 0;
}

/* Whether HOST[:PORT] can only mean this machine. A web site can point any other name here. */
static bool is_loopback(const char *authority, bool allow_bare_name)
{
    bool bracketed = *authority == '[';
    size_t length = strcspn(authority + bracketed, bracketed ? "]" : ":");
    const char *port = authority + bracketed + length;
    port += *port == ']';
    port += *port == ':';
    char name[256];
    if (length >= sizeof name || port[strspn(port, "0123456789")])
        return false;
    length -= length && authority[bracketed + length - 1] == '.';
    snprintf(name, sizeof name, "%.*s", (int)length, authority + bracketed);

    struct in6_addr v6;
    struct in_addr v4;
    if (bracketed)
        return inet_pton(AF_INET6, name, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6);
    if (inet_pton(AF_INET, name, &v4) == 1)
        return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const char *dot = strrchr(name, '.');
    return strcasecmp(dot ? dot + 1 : name, "localhost") == 0 || (allow_bare_name && !dot);
}

static int check_names(const struct pta_access *access, const struct pta_visitor *visitor,
                       struct pta_error *error)
{
    static const char remedy[] = "use localhost or 127.0.0.1 in the URL, or send a token";
    /* Clients of a unix socket make up a host name. */
    if (visitor->host && !is_loopback(visitor->host, access->is_unix))
        return pta_fail(error, EPERM, remedy, "the Host '%s' is not a loopback name",
                        visitor->host);
    const char *scheme_end = visitor->origin ? strstr(visitor->origin, "://") : NULL;
    if (visitor->origin && !(scheme_end && is_loopback(scheme_end + 3, false)))
        return pta_fail(error, EPERM, remedy, "the Origin '%s' is not a page on this machine",
                        visitor->origin);
    return 0;
}

static bool has_token(const struct pta_access *access, enum pta_token_kind kind, const char *given)
{
    return access->token_files[kind][0] &&
           pta_token_matches(kind, access->token_files[kind], given);
}

static int check_token(const struct pta_access *access, const char *given,
                       enum pta_audience audience, struct pta_error *error)
{
    if (has_token(access, PTA_TOKEN_FULL, given))
        return 0;
    if (!has_token(access, PTA_TOKEN_SCRAPE, given))
        return pta_fail(error, EACCES, SEND_TOKEN, "the token is wrong");
    if (audience == PTA_FOR_OWNER)
        return pta_fail(error, EPERM, SEND_TOKEN,
                        "the scrape token opens only /metrics and /debug/pprof/profile");
    return 0;
}

static int check_user(const struct pta_access *access, int fd, struct pta_error *error)
{
    bool token_helps = access->token_files[PTA_TOKEN_FULL][0];
    int code = token_helps ? EACCES : EPERM;
    uint32_t uid;
    int result = pta_peer_uid(fd, &uid);
    if (result < 0)
        return pta_fail(error, code,
                        token_helps ? SEND_TOKEN
                                    : "set PTAGENT_LISTEN to unix:PATH, or set PTAGENT_TOKEN_FILE",
                        "the user behind this connection can't be told: %s",
                        result == -EOVERFLOW ? "it is outside the program's user namespace"
                                             : pta_errno_text(-result));
    if (uid == 0 || uid == pta_own_user() || uid == access->owner_uid)
        return 0;
    return pta_fail(error, code,
                    token_helps ? SEND_TOKEN
                                : "ask as the program's own user or as root, or set "
                                  "PTAGENT_TOKEN_FILE and send its token",
                    "user %u may not read another user's program", uid);
}

int pta_access_check(const struct pta_access *access, const struct pta_visitor *visitor,
                     enum pta_audience audience, struct pta_error *error)
{
    if (audience == PTA_FOR_ANYONE)
        return 0;
    if (visitor->token &&
        (access->token_files[PTA_TOKEN_FULL][0] || access->token_files[PTA_TOKEN_SCRAPE][0]))
        return check_token(access, visitor->token, audience, error);
    if (!access->is_local)
        return pta_fail(error, EACCES, SEND_TOKEN, "this address needs a token");
    int result = check_names(access, visitor, error);
    return result < 0 || audience == PTA_FOR_METRICS ? result
                                                     : check_user(access, visitor->fd, error);
}
