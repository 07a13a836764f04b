/* Responses and their headers. MHD_NO, for want of memory, closes the connection.
 *
 * Threads: the HTTP thread. */
#pragma once

#include "exporters/http/client.h"

#define PTA_JSON_TYPE "application/json"

/* Takes over `response`, which may be NULL. */
enum MHD_Result pta_reply(struct pta_client *client, unsigned status, struct MHD_Response *response,
                          const char *content_type, bool gzipped);
/* Takes over the bytes, and compresses them if they are many and the client asks for it. */
enum MHD_Result pta_reply_buffer(struct pta_client *client, unsigned status,
                                 struct pta_buffer *body, const char *content_type);
/* `allowed`, the route's methods, may be NULL. */
enum MHD_Result pta_reply_error_as(struct pta_client *client, unsigned status,
                                   const struct pta_error *error, const char *allowed);
/* With the status that its code stands for. */
enum MHD_Result pta_reply_error(struct pta_client *client, const struct pta_error *error);

/* NULL if the request has none. */
const char *pta_request_header(const struct pta_client *client, const char *name);
/* The weight, 0 to 1000, that a header such as Accept gives to `item` by name. */
unsigned pta_request_weight(const struct pta_client *client, const char *header, const char *item);
bool pta_request_accepts_gzip(const struct pta_client *client);
