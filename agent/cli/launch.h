/* What `run` and `attach` share: settings as flags, and the library's place. */
#pragma once

#include <getopt.h>
#include <stdio.h>

#include "agent/settings/settings.h"

/* Like getopt_long with `own` options, but a setting's flag, or -o, is put in the environment and
 * not returned. '?' means a wrong flag, already reported. */
int pta_next_flag(int argc, char **argv, const char *letters, const struct option *own);
void pta_print_setting_flags(FILE *stream);

/* libptagent.so: beside this program in a build tree, or in the library folder when installed. */
int pta_find_library(char *path, size_t size, struct pta_error *error);
