/* A temporary folder in which tests compile and load libraries, and a space to name them in. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "decode/symbols/maps.h"

struct workshop {
    char folder[64];
    struct pta_catalog catalog;
    struct pta_modules *modules;
    struct pta_space *space;
    void *libraries[8];
    size_t library_count;
};

int workshop_open(void **state);
int workshop_close(void **state);
#define workshop_test(test) cmocka_unit_test_setup_teardown(test, workshop_open, workshop_close)

/* Starts over with an empty space. The first one is live. */
void workshop_reset(struct workshop *shop, struct pta_modules_options options);
/* Valid until the fourth call after this one. */
const char *workshop_path(const struct workshop *shop, const char *name);
void workshop_write(const struct workshop *shop, const char *name, const char *mode,
                    const char *text);
/* A shell command in the folder, which must succeed. */
void workshop_run(const struct workshop *shop, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Skips the test without that program. */
void workshop_need(const char *program);
/* Compiles C, or what the flags' -x says, to a library. */
void workshop_build(const struct workshop *shop, const char *name, const char *flags,
                    const char *source);
void workshop_load(struct workshop *shop, const char *name);
void workshop_unload(struct workshop *shop);
/* Loads a library, then maps this process. */
void workshop_map(struct workshop *shop, const char *name);
/* An exported symbol of the library loaded last, and the value of one that is a pointer. */
uint64_t workshop_address(const struct workshop *shop, const char *symbol);
uint64_t workshop_pointer(const struct workshop *shop, const char *symbol);

struct pta_symbol workshop_symbol(const struct workshop *shop, uint64_t address);
const char *workshop_name(const struct workshop *shop, uint64_t address);
/* MODULE+0xADDRESS, as a stripped function is called. Valid until the next call. */
const char *workshop_offset_name(const char *module, uint64_t address);
/* Whether a problem's cause has this text, and a remedy. */
bool workshop_has_problem(const struct workshop *shop, const char *text);

/* Exports `first` and `last`, with the static `hidden` between them; `hidden_at` points to it. */
extern const char workshop_plain_source[];
