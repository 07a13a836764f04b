/* A failure as a user reads it. Plain data, so reporting never allocates. Any thread. */
#pragma once

struct pta_error {
    int code; /* an errno value; 0 means no error */
    char cause[320];
    char remedy[320];
};

/* Fills *error, which may be NULL, and returns -code. */
int pta_fail(struct pta_error *error, int code, const char *remedy, const char *cause_format, ...)
    __attribute__((format(printf, 4, 5)));

/* Replaces the remedy, for one that needs formatting. Returns -error->code. */
int pta_remedy(struct pta_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

int pta_fail_memory(struct pta_error *error);

/* The untranslated text of an errno value; safe on any thread. */
const char *pta_errno_text(int code);
