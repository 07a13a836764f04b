#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "decode/base/buffer.h"
#include "decode/base/pool.h"

static void map_agrees_with_an_array_under_random_changes(void **state)
{
    (void)state;
    uint64_t expected[512] = { 0 };
    struct pta_map map = { 0 };
    unsigned seed = 1;
    for (uint64_t step = 1; step < 50000; step++) {
        size_t key = (size_t)rand_r(&seed) % 512;
        expected[key] = rand_r(&seed) % 2 ? step : 0;
        if (expected[key])
            assert_true(pta_map_put(&map, key << 12, step));
        else
            pta_map_remove(&map, key << 12);
        key = (size_t)rand_r(&seed) % 512;
        assert_int_equal(pta_map_get(&map, key << 12), expected[key]);
    }
    pta_map_free(&map);
}

static void pool_numbers_equal_bytes_once_and_keeps_them_in_place(void **state)
{
    (void)state;
    struct pta_pool pool = { 0 };
    const void *first = NULL;
    for (unsigned i = 0; i < 20000; i++) {
        char text[16];
        snprintf(text, sizeof text, "name%u", i % 10000);
        assert_int_equal(pta_pool_add(&pool, text, strlen(text)), i % 10000 + 1);
        first = first ? first : pta_pool_get(&pool, 1)->bytes;
    }
    assert_ptr_equal(pta_pool_get(&pool, 1)->bytes, first);
    assert_string_equal(first, "name0");
    pta_pool_free(&pool);
}

static void buffer_grows_for_long_formatted_text(void **state)
{
    (void)state;
    struct pta_buffer buffer = { 0 };
    pta_buffer_printf(&buffer, "%s%5000d", "a", 7);
    pta_buffer_drop(&buffer, 4999);
    assert_int_equal(buffer.size, 2);
    assert_memory_equal(buffer.bytes, " 7", 2);
    pta_buffer_free(&buffer);
}

static void reader_fails_for_good_past_the_end(void **state)
{
    (void)state;
    struct pta_reader reader = pta_reader_of("ab\0cd", 5);
    assert_string_equal(pta_reader_text(&reader), "ab");
    assert_string_equal(pta_reader_text(&reader), "");
    assert_true(reader.failed);
    assert_null(pta_reader_take(&reader, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(map_agrees_with_an_array_under_random_changes),
        cmocka_unit_test(pool_numbers_equal_bytes_once_and_keeps_them_in_place),
        cmocka_unit_test(buffer_grows_for_long_formatted_text),
        cmocka_unit_test(reader_fails_for_good_past_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
