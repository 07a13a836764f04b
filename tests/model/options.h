/* ptmodel's command line. */
#pragma once

#include "tests/model/settings.h"

struct options {
    struct settings settings;
    const char *record, *truth, *totals;
    bool no_agent;
    char **program;
};

/* Exits after --help, and with a message after a mistake. */
struct options options_parse(int argc, char **argv);
