#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "decode/files/directory.h"

#define COUNT 100000

struct item {
    uint64_t key, order;
    char ballast[240];
};

static int by_key(const void *a, const void *b)
{
    return pta_compare(((const struct item *)a)->key, ((const struct item *)b)->key);
}

/* Returns whether the array left the heap. */
static bool grow_and_sort(const char *folder)
{
    struct pta_spill spill = { .folder = folder };
    PTA_ARRAY(struct item) array = { 0 };
    for (uint64_t i = 0; i < COUNT && pta_spill_room(&spill, &array); i++)
        array.items[array.count++] = (struct item){ .key = i * 7919 % 1000, .order = i };
    assert_int_equal(array.count, COUNT);
    assert_true(pta_spill_sort(&spill, &array, by_key));
    for (size_t i = 0; i < array.count; i++) {
        const struct item *item = &array.items[i];
        assert_int_equal(item->key, i / (COUNT / 1000));
        assert_true(i % (COUNT / 1000) == 0 || item[-1].order < item->order);
    }
    bool has_left = spill.heap_size == 0;
    pta_spill_free(&spill, &array);
    assert_int_equal(spill.heap_size, 0);
    pta_spill_close(&spill);
    return has_left;
}

static void a_large_array_leaves_the_heap_and_keeps_its_items(void **state)
{
    (void)state;
    const char *folder = getenv("TMPDIR");
    assert_true(grow_and_sort(folder ? folder : "/tmp"));
}

static void without_a_folder_it_stays_on_the_heap(void **state)
{
    (void)state;
    assert_false(grow_and_sort("/nonexistent"));
}

static void a_directory_finds_small_things_that_left_the_heap(void **state)
{
    (void)state;
    const char *folder = getenv("TMPDIR");
    struct pta_spill spill = { .folder = folder ? folder : "/tmp" };
    struct pta_directory directory = { 0 };
    for (uint32_t i = 0; i < COUNT; i++) {
        struct item *item = pta_spill_new(&spill, sizeof *item);
        assert_true(item && !item->key && pta_directory_put(&directory, &spill, i * 3 - 30, item));
        item->key = i + 1;
    }
    assert_true(spill.heap_size <= 16 * PTA_MIB && spill.used > 0);
    for (uint32_t i = 0; i < COUNT; i++) {
        struct item *item = pta_directory_get(&directory, i * 3 - 30);
        assert_int_equal(item->key, i + 1);
        assert_null(pta_directory_get(&directory, i * 3 - 29));
        pta_spill_release(&spill, item, sizeof *item);
    }
    pta_directory_free(&directory, &spill);
    assert_int_equal(spill.heap_size, 0);
    pta_spill_close(&spill);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_array_leaves_the_heap_and_keeps_its_items),
        cmocka_unit_test(without_a_folder_it_stays_on_the_heap),
        cmocka_unit_test(a_directory_finds_small_things_that_left_the_heap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
