/* Bearer tokens from files. Each line that isn't blank or a comment is a token, so that an old and
 * a new one can overlap.
 *
 * Threads: one at a time in a process. */
#pragma once

#include <stdbool.h>

#include "decode/base/error.h"

enum pta_token_kind {
    PTA_TOKEN_FULL,
    PTA_TOKEN_SCRAPE,
    PTA_TOKEN_KINDS
};

/* Fails unless the file gives a token. */
int pta_token_check_file(enum pta_token_kind kind, const char *path, struct pta_error *error);
#define PTA_TOKEN_SIZE 4097

/* The first token of a file, for a client. */
int pta_token_read(const char *path, char token[static PTA_TOKEN_SIZE], struct pta_error *error);
/* Reads the file afresh, and compares in a time that doesn't depend on its tokens' letters. */
bool pta_token_matches(enum pta_token_kind kind, const char *path, const char *given);
