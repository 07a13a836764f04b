#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "tests/unit/symbols/workshop.h"

#define PAGE UINT64_C(4096)

static const char *const paths[] = { "/none/a", "/none/b", "/none/c", "//anon" };

static void map(struct workshop *shop, const char *path, uint64_t first, uint64_t pages,
                uint64_t tsc)
{
    struct pta_mapping mapping = { first * PAGE, (first + pages) * PAGE, first * PAGE, tsc,
                                   .path = path };
    assert_int_equal(pta_space_map(shop->space, &mapping), 0);
}

static const char *path_at(struct workshop *shop, uint64_t page, uint64_t tsc)
{
    struct pta_region region;
    if (!pta_space_find(shop->space, page * PAGE, tsc, &region))
        return "";
    return region.module ? pta_catalog_text(&shop->catalog,
                                            pta_catalog_image(&shop->catalog, region.image)->path)
                         : "//anon";
}

static int list_mapping(void *text, const struct pta_mapping *mapping)
{
    pta_buffer_printf(text, "%s@%d ", mapping->path, (int)mapping->tsc);
    return 0;
}

static void check_list(struct workshop *shop, uint64_t from, uint64_t to, const char *wanted)
{
    struct pta_buffer text = { 0 };
    assert_int_equal(pta_space_list(shop->space, from, to, list_mapping, &text), 0);
    assert_string_equal(text.bytes, wanted);
    pta_buffer_free(&text);
}

static void only_a_replacement_ends_an_era(void **state)
{
    struct workshop *shop = *state;
    struct pta_region region;
    uint64_t end;

    map(shop, "/none/a", 16, 8, 10);
    map(shop, "/none/b", 32, 8, 20);
    map(shop, "/none/a", 16, 8, 30);
    uint64_t era = pta_space_era(shop->space, 15, &end);
    assert_int_equal(end, UINT64_MAX);

    map(shop, "/none/c", 18, 2, 40);
    assert_int_equal(pta_space_era(shop->space, 39, &end), era);
    assert_int_equal(end, 40);
    assert_int_not_equal(pta_space_era(shop->space, 40, &end), era);
    assert_true(pta_space_find(shop->space, 21 * PAGE, 50, &region));
    assert_int_equal(region.start, 20 * PAGE);
    assert_true(pta_space_find(shop->space, 19 * PAGE, 39, &region));
    assert_int_equal(region.to_tsc, 40);
}

static void late_report_does_not_hide_a_library_that_came_back(void **state)
{
    struct workshop *shop = *state;
    map(shop, "/none/a", 16, 8, 10);
    map(shop, "/none/a", 16, 8, 30);
    map(shop, "/none/b", 16, 8, 20);
    check_list(shop, 0, UINT64_MAX, "/none/a@10 /none/b@20 /none/a@30 ");
    check_list(shop, 20, 29, "/none/b@20 ");
    pta_space_forget(shop->space, 25);
    check_list(shop, 0, UINT64_MAX, "/none/b@20 /none/a@30 ");
}

static void check_history(struct workshop *shop, const char *history[][32], uint64_t from,
                          uint64_t to)
{
    for (uint64_t tsc = from; tsc < to; tsc++) {
        bool same_era = tsc > from && pta_space_era(shop->space, tsc, NULL) ==
                                          pta_space_era(shop->space, tsc - 1, NULL);
        for (uint64_t page = 0; page < 32; page++) {
            const char *path = history[tsc][page];
            assert_string_equal(path_at(shop, page, tsc), path ? path : "");
            if (same_era && history[tsc - 1][page])
                assert_ptr_equal(history[tsc - 1][page], path);
        }
    }
}

static void random_histories_match_a_plain_model(void **state)
{
    enum {
        STEPS = 24
    };
    struct workshop *shop = *state;
    unsigned short seed[3] = { 4, 5, 6 };

    for (int round = 0; round < 400; round++) {
        const char *history[STEPS][32] = { 0 };
        uint64_t events[STEPS][3];
        for (uint64_t tsc = 1; tsc < STEPS; tsc++) {
            uint64_t *event = events[tsc];
            for (size_t i = 0; i < 3; i++)
                event[i] = (uint64_t)nrand48(seed) % (i == 1 ? 16 : 4) + (i == 2);
            memcpy(history[tsc], history[tsc - 1], sizeof history[tsc]);
            for (uint64_t page = event[1]; page < event[1] + event[2]; page++)
                history[tsc][page] = paths[event[0]];
        }
        workshop_reset(shop, (struct pta_modules_options){ 0 });
        /* Every other round shuffles them, as several CPUs' records are. */
        for (uint64_t i = 1; i < STEPS; i++) {
            uint64_t tsc = round % 2 ? i * 7 % (STEPS - 1) + 1 : i;
            map(shop, paths[events[tsc][0]], events[tsc][1], events[tsc][2], tsc);
        }
        check_history(shop, history, 0, STEPS);
        pta_space_forget(shop->space, STEPS / 2);
        check_history(shop, history, STEPS / 2, STEPS);
    }
}

static int count_mapping(void *count, const struct pta_mapping *mapping)
{
    (void)mapping;
    ++*(size_t *)count;
    return 0;
}

static void generated_regions_stay_few_and_hide_no_file(void **state)
{
    struct workshop *shop = *state;
    size_t count = 0;

    map(shop, "/none/a", 100001, 1, 1);
    for (uint64_t i = 0; i < 100000; i++)
        map(shop, "//anon", i * 7919 % 100000 * 2, 1, 2 + i);
    pta_space_list(shop->space, 0, UINT64_MAX, count_mapping, &count);
    assert_in_range(count, 2, 2048);
    assert_string_equal(path_at(shop, 100001, UINT64_MAX), "/none/a");
    assert_string_equal(path_at(shop, 100002, UINT64_MAX), "//anon");
    assert_int_equal(pta_space_era(shop->space, UINT64_MAX, NULL), 0);
}

static void empty_mapping_is_refused(void **state)
{
    struct workshop *shop = *state;
    assert_int_equal(pta_space_map(shop->space, &(struct pta_mapping){ 8, 8, .path = "" }),
                     -EINVAL);
}

static int print_line(void *text, const struct pta_maps_line *line)
{
    const struct pta_mapping *mapping = &line->mapping;
    pta_buffer_printf(text, "%lx %lx %lx %lu %x %d%d%d%d <%s>\n", mapping->start, mapping->end,
                      mapping->file_offset, mapping->inode, major(line->device), line->readable,
                      line->writable, line->executable, line->shared, mapping->path);
    return 0;
}

static void maps_lines_keep_odd_paths_and_skip_junk(void **state)
{
    static const char maps[] =
        "1000-2000 r-xp 0000a000 fe:01 42       /a b/c.so (deleted)\n"
        "junk\n\n1000-\n"
        "3000-4000 rwxs 00000000 00:00 0\n"
        "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]\n";
    struct pta_buffer text = { 0 };
    int fd = memfd_create("maps", 0);

    (void)state;
    assert_int_equal(pwrite(fd, maps, strlen(maps), 0), strlen(maps));
    assert_int_equal(pta_maps_read(fd, print_line, &text), 0);
    assert_string_equal(text.bytes, "1000 2000 a000 42 fe 1010 </a b/c.so (deleted)>\n"
                                    "3000 4000 0 0 0 1111 <>\n"
                                    "ffffffffff600000 ffffffffff601000 0 0 0 0010 <[vsyscall]>\n");
    pta_buffer_free(&text);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(only_a_replacement_ends_an_era),
        workshop_test(late_report_does_not_hide_a_library_that_came_back),
        workshop_test(random_histories_match_a_plain_model),
        workshop_test(generated_regions_stay_few_and_hide_no_file),
        workshop_test(empty_mapping_is_refused),
        cmocka_unit_test(maps_lines_keep_odd_paths_and_skip_junk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
