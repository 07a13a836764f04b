/* The client's checks register themselves, and are run by name. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

void register_check(const char *name, CMUnitTestFunction function);

#define CHECK(name)                                                \
    static void name(void **state);                                \
    __attribute__((constructor)) static void register_##name(void) \
    {                                                              \
        register_check(#name, name);                               \
    }                                                              \
    static void name(__attribute__((unused)) void **state)
