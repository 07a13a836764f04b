/* The subcommands of `ptagent`. Each gets its own name as argv[0] and returns the exit status. */
#pragma once

#include <stdio.h>

#include "decode/base/error.h"

#define PTA_EXIT_USAGE 2

int pta_command_run(int argc, char **argv);
int pta_command_ps(int argc, char **argv);
int pta_command_top(int argc, char **argv);
int pta_command_decode(int argc, char **argv);
int pta_command_attach(int argc, char **argv);
int pta_command_detach(int argc, char **argv);
int pta_command_doctor(int argc, char **argv);

/* Prints text from outside with its control characters made visible. */
void pta_cli_print(FILE *stream, const char *text);
/* Prints cause and remedy on stderr. Returns `status`. */
int pta_cli_fail(const struct pta_error *error, int status);
