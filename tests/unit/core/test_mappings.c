/* Where no records tell of mappings. The test's thread is the agent's, and another is the host. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/core/agent.h"
#include "decode/base/now.h"
#include "tests/unit/symbols/workshop.h"

#define CODE_SIZE 4096

static struct pta_core core;
static void *code;

static void *run_code_of(void *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    code =
        mmap(code, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | (code ? MAP_FIXED : 0), fd, 0);
    close(fd);
    return code != MAP_FAILED && *(volatile char *)code ? code : NULL;
}

static void load_in_host(struct workshop *shop, const char *name)
{
    pthread_t host;
    void *result = NULL;
    assert_int_equal(pthread_create(&host, NULL, run_code_of, (void *)workshop_path(shop, name)),
                     0);
    pthread_join(host, &result);
    assert_non_null(result);
}

/* Returns whether the mappings were read. */
static bool look(void)
{
    struct pta_item item = { .kind = PTA_ITEM_WINDOW_BYTES };
    core.mappings.next_ns = 0;
    return pta_core_follow_mappings(&core, &(struct pta_batch){ .first = &item }, true);
}

static const char *file_at(struct workshop *shop, uint64_t tsc)
{
    struct pta_region region;
    assert_true(pta_space_find(shop->space, (uint64_t)code, tsc, &region));
    uint32_t path = pta_catalog_image(&shop->catalog, region.image)->path;
    return basename(pta_catalog_text(&shop->catalog, path));
}

static void swapped_library_dates_from_the_last_look_that_found_no_change(void **state)
{
    static struct pta_link link;
    struct workshop *shop = *state;
    core.link = &link;
    core.store.space = shop->space;
    core.state.needs_polling = true;
    pthread_mutex_init(&core.capture.lock, NULL);
    workshop_build(shop, "old.so", "", workshop_plain_source);
    workshop_build(shop, "new.so", "", "int other;");

    load_in_host(shop, "old.so");
    assert_true(pta_core_follow_mappings(
        &core, &(struct pta_batch){ .mappings_missed_since = pta_now_tsc() }, true));
    uint64_t calm, deadline = pta_now_ns() + 20 * PTA_SECOND;
    do {
        assert_true(pta_now_ns() < deadline);
        calm = pta_now_tsc();
    } while (look());

    uint64_t unseen = pta_now_tsc();
    load_in_host(shop, "new.so");
    assert_true(look());
    assert_string_equal(file_at(shop, 1), "old.so");
    assert_string_equal(file_at(shop, calm - 1), "old.so");
    assert_string_equal(file_at(shop, unseen), "new.so");
    munmap(code, CODE_SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(swapped_library_dates_from_the_last_look_that_found_no_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
