/* Address filters as a perf.data spells them: "filter 0xOFFSET/0xSIZE@FILE", joined by commas.
 * Any thread. */
#pragma once

#include "decode/base/buffer.h"
#include "decode/pt/config.h"
#include "decode/symbols/space.h"

/* Sets the filters of `config` to where the text's ranges lie in the newest mapping of each file.
 * Both take the mappings oldest first. */
void pta_perf_filter_read(const char *text, const struct pta_mapping *mappings, size_t count,
                          struct pta_pt_config *config);
void pta_perf_filter_write(const struct pta_pt_config *config, const struct pta_mapping *mappings,
                           size_t count, struct pta_buffer *text);
