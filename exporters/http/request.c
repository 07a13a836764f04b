#include "exporters/http/request.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/now.h"
#include "decode/base/units.h"
#include "exporters/http/answer.h"
#include "exporters/http/parameters.h"
#include "exporters/http/reply.h"
#include "exporters/page/page.h"
#include "exporters/prometheus/metrics.h"

#define MAX_BODY_SIZE 16384

static enum MHD_Result reply_page(struct pta_client *client, unsigned status)
{
    struct pta_buffer page = { 0 };
    pta_page_begin(&page);
    pta_page_end(&page);
    return pta_reply_buffer(client, status, &page, PTA_HTML_TYPE);
}

static enum MHD_Result reply_health(struct pta_client *client)
{
    struct pta_backend *backend = client->server->backend;
    struct pta_error error;
    if (!backend->is_recording(backend)) {
        pta_fail(&error, EAGAIN, "wait a moment; if it lasts, /status has the reason",
                 "the agent is not recording");
        return pta_reply_error(client, &error);
    }
    struct pta_buffer body = { 0 };
    pta_buffer_text(&body, "{\"status\": \"ok\"}\n");
    return pta_reply_buffer(client, MHD_HTTP_OK, &body, PTA_JSON_TYPE);
}

struct scrape {
    enum pta_metrics_syntax syntax;
    struct pta_buffer text;
    bool is_written;
};

static void write_metrics(const struct pta_metrics *metrics, void *context)
{
    struct scrape *scrape = context;
    pta_metrics_write(metrics, scrape->syntax, &scrape->text);
    scrape->is_written = true;
}

static enum MHD_Result reply_metrics(struct pta_client *client)
{
    unsigned weight = pta_request_weight(client, "Accept", "application/openmetrics-text");
    bool open = weight && weight >= pta_request_weight(client, "Accept", "text/plain");
    struct scrape scrape = { .syntax = open ? PTA_OPENMETRICS : PTA_PROMETHEUS_TEXT };
    client->server->backend->with_metrics(client->server->backend, write_metrics, &scrape);
    if (!scrape.is_written) {
        struct pta_error error;
        pta_fail(&error, EAGAIN, "ask again in a moment",
                 "the counters have yet to be handed over by another of the program's processes");
        return pta_reply_error(client, &error);
    }
    return pta_reply_buffer(client, MHD_HTTP_OK, &scrape.text,
                            open ? "application/openmetrics-text; version=1.0.0; charset=utf-8"
                                 : "text/plain; version=0.0.4; charset=utf-8");
}

/* Tools that can't set a header, such as go tool pprof, give the token as a password. */
static int check_access(struct pta_client *client, enum pta_audience audience,
                        struct pta_error *error)
{
    const char *authorization = pta_request_header(client, MHD_HTTP_HEADER_AUTHORIZATION);
    struct pta_visitor visitor = { client->fd, NULL, pta_request_header(client, "Host"),
                                   pta_request_header(client, "Origin") };
    char *user = NULL, *password = NULL;
    if (authorization && strncasecmp(authorization, "Bearer ", 7) == 0) {
        visitor.token = authorization + 7;
    } else if (authorization) {
        user = MHD_basic_auth_get_username_password(client->connection, &password);
        visitor.token = password;
    }
    int result = pta_access_check(&client->server->access, &visitor, audience, error);
    MHD_free(user);
    MHD_free(password);
    return result;
}

/* Everything that the headers decide is settled before any body is read. */
static enum MHD_Result begin(struct pta_client *client, const char *method, const char *path)
{
    struct pta_error unknown, error;
    char allowed[64];
    const struct pta_route *route = pta_route_find(method, path, allowed, &unknown);
    int result = check_access(client, route ? route->audience : PTA_FOR_METRICS, &error);
    /* The page holds no data, and is how a browser asks its user for the token. */
    if (result == -EACCES && route && route->kind == PTA_ROUTE_PAGE &&
        pta_request_weight(client, "Accept", "text/html"))
        return reply_page(client, MHD_HTTP_UNAUTHORIZED);
    if (result < 0)
        return pta_reply_error_as(
            client, result == -EACCES ? MHD_HTTP_UNAUTHORIZED : MHD_HTTP_FORBIDDEN, &error, NULL);
    if (!route)
        return *allowed ? pta_reply_error_as(client, MHD_HTTP_METHOD_NOT_ALLOWED, &unknown, allowed)
                        : pta_reply_error(client, &unknown);
    client->route = route;
    client->wants_only_headers = strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    return MHD_YES;
}

static enum MHD_Result refuse_body(struct pta_client *client)
{
    struct pta_error error;
    pta_fail(&error, EFBIG, "send only the route's parameters", "the body is over %d bytes",
             MAX_BODY_SIZE);
    return pta_reply_error_as(client, 413, &error, NULL);
}

static bool announces_large_body(const struct pta_client *client)
{
    const char *text = pta_request_header(client, MHD_HTTP_HEADER_CONTENT_LENGTH);
    uint64_t length;
    return text && (!pta_parse_count(text, &length) || length > MAX_BODY_SIZE);
}

static enum MHD_Result answer(struct pta_client *client, const char *path)
{
    const struct pta_route *route = client->route;
    struct pta_error error;
    struct pta_ask ask = { 0 };
    json_t *parameters;
    int result = pta_parameters_read(client->connection, &client->body, &parameters, &error);
    if (result == 0 && route->parameters)
        result = pta_parameters_check(parameters, route->parameters, &error);
    if (result == 0 && route->formats)
        result = pta_ask_parse(&ask, route, path, parameters, &error);
    if (result == 0 && route->kind >= PTA_ROUTE_CALL)
        return pta_answer_start(client, parameters, &ask, &error) == 0
                   ? MHD_YES
                   : pta_reply_error(client, &error);
    json_decref(parameters);
    if (result < 0)
        return pta_reply_error(client, &error);
    if (route->kind == PTA_ROUTE_PAGE)
        return reply_page(client, MHD_HTTP_OK);
    return route->kind == PTA_ROUTE_HEALTH ? reply_health(client) : reply_metrics(client);
}

enum MHD_Result pta_request_handle(void *unused, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *upload, size_t *upload_size, void **state)
{
    (void)unused, (void)version;
    struct pta_client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!client || client->dismissed)
        return MHD_NO;
    if (!*state) {
        *state = client;
        client->since_ns = pta_now_ns();
        return announces_large_body(client) ? refuse_body(client) : begin(client, method, path);
    }
    if (!client->route)
        return MHD_NO;
    if (*upload_size) {
        /* No answer can be sent in the middle of a chunked body: the rest is dropped. */
        if (client->body.size <= MAX_BODY_SIZE)
            pta_buffer_add(&client->body, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    if (client->answer)
        return pta_answer_reply(client->answer);
    return client->body.size > MAX_BODY_SIZE ? refuse_body(client) : answer(client, path);
}

void pta_request_end(void *unused, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason)
{
    (void)unused, (void)connection, (void)reason;
    struct pta_client *client = *state;
    if (!client)
        return;
    pta_answer_abandon(client->answer);
    pta_buffer_free(&client->body);
    client->answer = NULL;
    client->route = NULL;
    client->since_ns = pta_now_ns();
    *state = NULL;
}
