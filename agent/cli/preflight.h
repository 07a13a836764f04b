/* Settings that are well formed, but that this machine may not be able to honour. */
#pragma once

#include "agent/settings/settings.h"

/* The token files, the output path and the source, as this process finds them. */
int pta_preflight(const struct pta_settings *settings, struct pta_error *error);
/* Whether this process could write an output file there. */
int pta_preflight_output(const char *path, struct pta_error *error);
/* Whether the source can give what the output's format is made from. */
int pta_preflight_format(const struct pta_settings *settings, struct pta_error *error);
