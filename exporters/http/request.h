/* libmicrohttpd's callbacks for a request. Threads: the HTTP thread. */
#pragma once

#include "exporters/http/client.h"

enum MHD_Result pta_request_handle(void *unused, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *upload, size_t *upload_size, void **state);
void pta_request_end(void *unused, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason);
