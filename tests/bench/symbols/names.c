/* What it costs to name the functions of an ELF file, and to look one up. With -v, prints each
 * function's address, entry, role and name.
 *
 *     bench_names [-v] FILE [FUNCTION] */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/now.h"
#include "decode/symbols/lookup.h"
#include "decode/symbols/module.h"

#define BIAS UINT64_C(0x10000000)

static uint64_t began;

static void report(const char *label)
{
    uint64_t now = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (label)
        fprintf(stderr, "%-32s %9.3f ms\n", label, (double)(now - began) / 1e6);
    began = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static struct pta_mapping code_of(const char *path)
{
    struct pta_mapping mapping = { .path = path };
    struct pta_files files;
    struct pta_file file;

    pta_files_init(&files, 0);
    pta_file_open(&file, &files, path);
    for (size_t i = 0; i < file.layout.segment_count; i++) {
        const struct pta_segment *segment = &file.layout.segments[i];
        if (!(segment->flags & PF_X) || segment->size < mapping.end - mapping.start)
            continue;
        mapping.start = BIAS + segment->address;
        mapping.end = mapping.start + segment->size;
        mapping.file_offset = segment->offset;
    }
    pta_file_close(&file);
    pta_files_free(&files);
    return mapping;
}

int main(int argc, char **argv)
{
    bool verbose = argc > 1 && !strcmp(argv[1], "-v");
    struct pta_mapping code = code_of(argc > 1 + verbose ? argv[1 + verbose] : "");
    struct pta_catalog catalog = { 0 };
    struct pta_symbol symbol;
    size_t count = 0;
    char label[64];

    if (!code.end) {
        fputs("usage: bench_names [-v] ELF_FILE [FUNCTION]\n", stderr);
        return 2;
    }
    report(NULL);
    struct pta_modules *modules = pta_modules_new(&catalog, &(struct pta_modules_options){ 0 });
    struct pta_space *space = pta_space_new(modules, 0);
    pta_space_map(space, &code);
    pta_space_symbol(space, code.start, 0, &symbol);
    report("first name");

    for (uint64_t at = code.start; at < code.end;) {
        pta_space_symbol(space, at, 0, &symbol);
        bool is_known = symbol.role != PTA_ROLE_UNKNOWN;
        count += is_known;
        if (verbose && is_known)
            printf("%" PRIx64 " %" PRIx64 " %d %s\n", at - BIAS, pta_since(symbol.entry, BIAS),
                   symbol.role, pta_catalog_function_name(&catalog, symbol.function));
        at = is_known ? symbol.end : (at | 15) + 1;
    }
    snprintf(label, sizeof label, "all %zu names, and the gaps", count);
    report(label);

    if (argc > 2 + verbose) {
        struct pta_lookup lookup;
        struct pta_error error;
        if (pta_space_lookup(space, argv[2 + verbose], &lookup, &error))
            fprintf(stderr, "%s; %s\n", error.cause, error.remedy);
        report("looking up a function");
    }
    return 0;
}
