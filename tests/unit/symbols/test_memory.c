/* At the agent's memory limit, any allocation may fail, the libraries' too. */

#include <errno.h>

#include "decode/base/util.h"
#include "decode/symbols/lookup.h"
#include "decode/unwind/unwind.h"
#include "tests/unit/symbols/workshop.h"

static size_t allocations, first_failure, last_failure;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define REPLACEMENT __attribute__((visibility("default")))

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

static bool fails(void)
{
    allocations++;
    if (allocations < first_failure || allocations > last_failure)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
REPLACEMENT void *malloc(size_t size)
{
    return fails() ? NULL : __libc_malloc(size);
}

REPLACEMENT void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : __libc_calloc(count, size);
}

REPLACEMENT void *realloc(void *block, size_t size)
{
    return fails() ? NULL : __libc_realloc(block, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif

static const char source[] = "namespace net { int level;\n"
                             "inline __attribute__((always_inline)) void inner() { level++; } }\n"
                             "extern \"C\" void outer() { net::inner(); }\n";

/* Returns how many frames the address has. */
static size_t name_and_unwind(uint64_t address)
{
    struct pta_catalog catalog = { 0 };
    struct pta_modules_options options = { .live = true, .cache_limit = PTA_MIB };
    struct pta_modules *modules = pta_modules_new(&catalog, &options);
    struct pta_space *space = modules ? pta_space_new(modules, 0) : NULL;
    struct pta_unwinder *unwinder = space ? pta_unwinder_new(space) : NULL;
    size_t count = 0;

    if (unwinder) {
        uint64_t addresses[4];
        uint32_t frames[4];
        bool complete;
        pta_space_map_self(space, 0, NULL);
        pta_unwind(unwinder, &(struct pta_snapshot){ .registers[PTA_RIP] = address }, addresses, 4,
                   &complete);
        count = pta_space_frames(space, address, 0, frames, 4);
        pta_space_lookup(space, "a.so:inner", &(struct pta_lookup){ 0 }, &(struct pta_error){ 0 });
    }
    pta_unwinder_free(unwinder);
    pta_space_free(space);
    pta_modules_free(modules);
    pta_catalog_free(&catalog);
    return count;
}

static void running_out_at_any_point_is_survived(void **state)
{
    struct workshop *shop = *state;

    workshop_build(shop, "a.so", "-g -x c++", source);
    workshop_load(shop, "a.so");
    uint64_t address = workshop_address(shop, "outer") + 7;
    allocations = 0;
    assert_int_equal(name_and_unwind(address), 2);
    size_t needed = allocations;
    if (!needed) {
        print_message("the sanitizer's allocator can't be replaced\n");
        skip();
    }
    /* Each allocation fails alone, and then with all that follow it. */
    for (size_t round = 0; round < 2 * needed; round++) {
        allocations = 0;
        first_failure = round / 2 + 1;
        last_failure = round % 2 ? SIZE_MAX : first_failure;
        size_t count = name_and_unwind(address);
        last_failure = 0;
        assert_in_range(count, 0, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { workshop_test(running_out_at_any_point_is_survived) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
