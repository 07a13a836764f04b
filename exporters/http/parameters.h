/* A request's parameters, from its URL and its body, as an object of strings. Any thread. */
#pragma once

#include <microhttpd.h>

#include "decode/base/buffer.h"
#include "decode/base/error.h"
#include "exporters/formats.h"

/* The body is a JSON object or a form, and is changed. The caller releases *parameters, also after
 * a failure. */
int pta_parameters_read(struct MHD_Connection *connection, struct pta_buffer *body,
                        json_t **parameters, struct pta_error *error);
/* Refuses any name that is not in `known`, which ends with NULL. */
int pta_parameters_check(const json_t *parameters, const char *const *known,
                         struct pta_error *error);
