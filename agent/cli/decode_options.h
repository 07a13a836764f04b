/* The command line of `ptagent decode`. */
#pragma once

#include "decode/files/playback.h"
#include "exporters/formats.h"

struct pta_decode_options {
    struct pta_recording_options recording;
    const struct pta_format *format;
    const char *output; /* NULL for standard output */
    const char *debug_dirs, *sort;
    size_t symbol_bytes; /* for DWARF and JIT maps */
    enum pta_engine engine;
    struct pta_query query;  /* but for its span: */
    uint64_t from_ns, to_ns; /* after the recording's start; a to_ns of 0 has no end */
    bool wants_help;
};

/* Keeps pointers into argv, and may cut its texts. Free the options after a failure too. */
int pta_decode_options_parse(struct pta_decode_options *options, int argc, char **argv,
                             struct pta_error *error);
void pta_decode_options_free(struct pta_decode_options *options);
void pta_decode_print_help(void);
