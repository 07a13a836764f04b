#include "tests/unit/symbols/workshop.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"

const char workshop_plain_source[] = "int first(int x) { return x + 1; }\n"
                                     "static int hidden(int x) { return x * x * 7 + 3; }\n"
                                     "int last(int x) { return x - 1; }\n"
                                     "void *hidden_at = hidden;\n";

static void free_space(struct workshop *shop)
{
    pta_space_free(shop->space);
    pta_modules_free(shop->modules);
}

void workshop_reset(struct workshop *shop, struct pta_modules_options options)
{
    free_space(shop);
    shop->modules = pta_modules_new(&shop->catalog, &options);
    shop->space = pta_space_new(shop->modules, getpid());
    assert_non_null(shop->space);
}

int workshop_open(void **state)
{
    struct workshop *shop = *state = calloc(1, sizeof *shop);
    if (!shop || !mkdtemp(strcpy(shop->folder, "/tmp/ptagent-symbols-XXXXXX")))
        return -1;
    workshop_reset(shop, (struct pta_modules_options){ .live = true, .cache_limit = 8 * PTA_MIB });
    return 0;
}

int workshop_close(void **state)
{
    struct workshop *shop = *state;
    while (shop->library_count)
        workshop_unload(shop);
    workshop_run(shop, "rm -r %s", shop->folder);
    free_space(shop);
    pta_catalog_free(&shop->catalog);
    free(shop);
    return 0;
}

const char *workshop_path(const struct workshop *shop, const char *name)
{
    static char paths[4][256];
    static size_t next;
    char *path = paths[next++ % PTA_COUNT(paths)];
    snprintf(path, sizeof paths[0], "%s/%s", shop->folder, name);
    return path;
}

void workshop_write(const struct workshop *shop, const char *name, const char *mode,
                    const char *text)
{
    FILE *file = fopen(workshop_path(shop, name), mode);
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

void workshop_run(const struct workshop *shop, const char *format, ...)
{
    char command[2048];
    va_list arguments;
    size_t length = (size_t)snprintf(command, sizeof command, "cd %s && ", shop->folder);

    va_start(arguments, format);
    vsnprintf(command + length, sizeof command - length, format, arguments);
    va_end(arguments);
    if (system(command) != 0)
        fail_msg("failed: %s", command);
}

void workshop_need(const char *program)
{
    char command[128];
    snprintf(command, sizeof command, "command -v %s >/dev/null", program);
    if (system(command) != 0) {
        print_message("%s is not installed\n", program);
        skip();
    }
}

void workshop_build(const struct workshop *shop, const char *name, const char *flags,
                    const char *source)
{
    workshop_write(shop, "source.c", "w", source);
    workshop_run(shop,
                 "gcc -O2 -shared -fPIC -fno-toplevel-reorder -Wl,--build-id %s source.c -o %s",
                 flags, name);
}

void workshop_load(struct workshop *shop, const char *name)
{
    void *library = dlopen(workshop_path(shop, name), RTLD_LAZY);
    if (!library)
        fail_msg("%s", dlerror());
    shop->libraries[shop->library_count++] = library;
}

void workshop_unload(struct workshop *shop)
{
    dlclose(shop->libraries[--shop->library_count]);
}

void workshop_map(struct workshop *shop, const char *name)
{
    workshop_load(shop, name);
    assert_int_equal(pta_space_map_self(shop->space, 0, NULL), 0);
}

uint64_t workshop_address(const struct workshop *shop, const char *symbol)
{
    void *address = dlsym(shop->libraries[shop->library_count - 1], symbol);
    assert_non_null(address);
    return (uint64_t)address;
}

uint64_t workshop_pointer(const struct workshop *shop, const char *symbol)
{
    const uint64_t *pointer = (const uint64_t *)workshop_address(shop, symbol);
    return pointer ? *pointer : 0;
}

struct pta_symbol workshop_symbol(const struct workshop *shop, uint64_t address)
{
    struct pta_symbol symbol;
    pta_space_symbol(shop->space, address, UINT64_MAX, &symbol);
    assert_in_range(address, symbol.start, symbol.end - 1);
    return symbol;
}

const char *workshop_name(const struct workshop *shop, uint64_t address)
{
    return pta_catalog_function_name(&shop->catalog, workshop_symbol(shop, address).function);
}

const char *workshop_offset_name(const char *module, uint64_t address)
{
    static char name[128];
    Dl_info info;
    assert_true(dladdr((void *)address, &info));
    snprintf(name, sizeof name, "%s+0x%" PRIx64, module, address - (uint64_t)info.dli_fbase);
    return name;
}

bool workshop_has_problem(const struct workshop *shop, const char *text)
{
    const struct pta_error *problem;
    for (size_t i = 0; (problem = pta_modules_problem(shop->modules, i)); i++)
        if (strstr(problem->cause, text) && problem->remedy[0])
            return true;
    return false;
}
