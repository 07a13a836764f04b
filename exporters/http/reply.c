#include "exporters/http/reply.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/units.h"
#include "decode/base/util.h"
#include "exporters/base/gzip.h"
#include "exporters/base/text.h"

#define WORTH_COMPRESSING 1024

/* The page's code is inline, and it talks to this server alone. */
#define POLICY                                                                                   \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; " \
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"

const char *pta_request_header(const struct pta_client *client, const char *name)
{
    return MHD_lookup_connection_value(client->connection, MHD_HEADER_KIND, name);
}

/* Of a choice such as "text/plain; version=0.0.4; q=0.5", which is changed. */
static unsigned weigh(char *choice, const char *item)
{
    unsigned index;
    if (!pta_parse_word(strsep(&choice, ";"), (const char *const[]){ item, NULL }, &index))
        return 0;
    double weight = 1;
    for (char *value; (value = strsep(&choice, ";"));)
        if (pta_parse_word(strsep(&value, "="), (const char *const[]){ "q", NULL }, &index) &&
            (!value || !pta_parse_share(value, &weight)))
            return 0;
    return (unsigned)(weight * 1000);
}

unsigned pta_request_weight(const struct pta_client *client, const char *header, const char *item)
{
    const char *text = pta_request_header(client, header);
    char copy[1024], *rest = copy;
    snprintf(copy, sizeof copy, "%s", text ? text : "");
    uint64_t weight = 0;
    for (char *choice; (choice = strsep(&rest, ","));)
        weight = pta_max(weight, weigh(choice, item));
    return (unsigned)weight;
}

bool pta_request_accepts_gzip(const struct pta_client *client)
{
    return pta_request_weight(client, MHD_HTTP_HEADER_ACCEPT_ENCODING, "gzip");
}

enum MHD_Result pta_reply(struct pta_client *client, unsigned status, struct MHD_Response *response,
                          const char *content_type, bool gzipped)
{
    if (!response)
        return MHD_NO;
    const char *const headers[][2] = {
        { "Content-Type", content_type },
        { "Content-Encoding", gzipped ? "gzip" : NULL },
        { "Cache-Control", "no-store" },
        { "X-Content-Type-Options", "nosniff" },
        { "Content-Security-Policy", POLICY },
        { "WWW-Authenticate", status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL },
        { "Retry-After", status == MHD_HTTP_SERVICE_UNAVAILABLE ? "1" : NULL },
    };
    bool complete = true;
    for (size_t i = 0; i < PTA_COUNT(headers); i++)
        complete &=
            !headers[i][1] || MHD_add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result result =
        complete ? MHD_queue_response(client->connection, status, response) : MHD_NO;
    MHD_destroy_response(response);
    return result;
}

static struct MHD_Response *response_of(struct pta_buffer *body)
{
    struct MHD_Response *response =
        body->failed
            ? NULL
            : MHD_create_response_from_buffer_with_free_callback(body->size, body->bytes, free);
    if (response)
        body->bytes = NULL;
    pta_buffer_free(body);
    return response;
}

enum MHD_Result pta_reply_buffer(struct pta_client *client, unsigned status,
                                 struct pta_buffer *body, const char *content_type)
{
    if (body->size < WORTH_COMPRESSING || !pta_request_accepts_gzip(client))
        return pta_reply(client, status, response_of(body), content_type, false);
    struct pta_gzip gzip = { 0 };
    struct pta_buffer packed = { 0 };
    size_t size = body->size;
    pta_gzip_add(&gzip, body, true, &packed);
    pta_gzip_free(&gzip);
    body->size = size;
    bool gzipped = !packed.failed; /* short of memory, plain text will do */
    pta_buffer_free(gzipped ? body : &packed);
    return pta_reply(client, status, response_of(gzipped ? &packed : body), content_type, gzipped);
}

enum MHD_Result pta_reply_error_as(struct pta_client *client, unsigned status,
                                   const struct pta_error *error, const char *allowed)
{
    struct pta_buffer body = { 0 };
    pta_buffer_text(&body, "{\"error\": ");
    pta_add_json_text(&body, error->cause);
    pta_buffer_text(&body, ", \"remedy\": ");
    pta_add_json_text(&body, error->remedy[0] ? error->remedy : "see /status");
    pta_buffer_text(&body, "}\n");
    struct MHD_Response *response = response_of(&body);
    if (response && allowed)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, allowed);
    return pta_reply(client, status, response, PTA_JSON_TYPE, false);
}

static unsigned status_of(int code)
{
    switch (code) {
    case EINVAL:
        return MHD_HTTP_BAD_REQUEST;
    case ENOENT:
        return MHD_HTTP_NOT_FOUND;
    case EBUSY:
    case EOPNOTSUPP:
        return MHD_HTTP_CONFLICT;
    default:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
}

enum MHD_Result pta_reply_error(struct pta_client *client, const struct pta_error *error)
{
    return pta_reply_error_as(client, status_of(error->code), error, NULL);
}
