#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/runtime/heap.h"

#define LIMIT (8 * PTA_MIB)

static struct pta_heap heap;

static int open_heap(void **state)
{
    (void)state;
    return pta_heap_open(&heap, LIMIT);
}

static int close_heap(void **state)
{
    (void)state;
    pta_heap_close(&heap);
    return 0;
}

static void *allocate(size_t size)
{
    return pta_heap_allocate(&heap, size, PTA_HEAP_ALIGNMENT, false);
}

/* As the kernel counts. */
static size_t resident_bytes(void)
{
    static unsigned char is_resident[2 * LIMIT / PTA_PAGE];
    assert_int_equal(mincore(heap.pages.start, 2 * LIMIT, is_resident), 0);
    size_t total = 0;
    for (size_t i = 0; i < sizeof is_resident; i++)
        total += (is_resident[i] & 1) * PTA_PAGE;
    return total;
}

struct piece {
    unsigned char *bytes, mark;
    size_t size;
};

static void assert_filled(const unsigned char *bytes, size_t size, unsigned char mark)
{
    assert_true(size == 0 || (bytes[0] == mark && memcmp(bytes, bytes + 1, size - 1) == 0));
}

static void change(struct piece *piece, unsigned *seed)
{
    size_t size = (size_t)rand_r(seed) % (16U << rand_r(seed) % 15);
    size_t alignment = rand_r(seed) % 8 ? PTA_HEAP_ALIGNMENT : 16U << rand_r(seed) % 10;
    bool either = rand_r(seed) % 2;
    assert_filled(piece->bytes, piece->size, piece->mark);
    if (piece->bytes && either) {
        pta_heap_free(&heap, piece->bytes);
        *piece = (struct piece){ 0 };
        return;
    }
    unsigned char *bytes = piece->bytes ? pta_heap_resize(&heap, piece->bytes, size)
                                        : pta_heap_allocate(&heap, size, alignment, either);
    if (!bytes)
        return;
    assert_int_equal((uintptr_t)bytes % (piece->bytes ? PTA_HEAP_ALIGNMENT : alignment), 0);
    assert_filled(bytes, either ? size : pta_min(size, piece->size), piece->mark);
    assert_true(pta_heap_size_of(bytes) >= size);
    *piece = (struct piece){ bytes, (unsigned char)(1 + rand_r(seed) % 255), size };
    memset(bytes, piece->mark, pta_heap_size_of(bytes));
}

static void random_use_keeps_contents_and_stays_under_the_limit(void **state)
{
    (void)state;
    static struct piece pieces[700];
    unsigned seed = 1;
    for (int i = 0; i < 100000; i++) {
        change(&pieces[(size_t)rand_r(&seed) % PTA_COUNT(pieces)], &seed);
        assert_true(heap.used_bytes <= heap.pages.held_bytes && heap.pages.held_bytes <= LIMIT);
        if (i % 1000 == 0)
            assert_true(resident_bytes() <= heap.pages.held_bytes);
    }
    assert_true(heap.refusals > 0);
    for (size_t i = 0; i < PTA_COUNT(pieces); i++)
        if (pieces[i].bytes)
            pta_heap_free(&heap, pieces[i].bytes);
    assert_int_equal(heap.used_bytes, 0);
    assert_ptr_equal(heap.top, heap.pages.start);
}

static void refusals_are_counted_and_leave_the_heap_usable(void **state)
{
    (void)state;
    char *most = allocate(LIMIT - PTA_MIB);
    assert_non_null(most);
    assert_null(allocate(2 * PTA_MIB));
    assert_null(allocate(SIZE_MAX));
    assert_null(pta_heap_resize(&heap, most, LIMIT));
    assert_int_equal(heap.refusals, 3);
    pta_heap_free(&heap, most);
    assert_non_null(allocate(2 * PTA_MIB));
}

static void freed_pages_go_back_to_the_kernel(void **state)
{
    (void)state;
    char *large = allocate(6 * PTA_MIB);
    memset(large, 1, 6 * PTA_MIB);
    assert_non_null(allocate(1));
    pta_heap_free(&heap, large);
    assert_true(resident_bytes() <= 3 * PTA_PAGE);
}

static void zeroed_memory_is_not_touched(void **state)
{
    (void)state;
    assert_non_null(pta_heap_allocate(&heap, 4 * PTA_MIB, PTA_HEAP_ALIGNMENT, true));
    assert_true(resident_bytes() <= 2 * PTA_PAGE);
}

static void arrays_that_grow_in_turn_can_fill_most_of_the_limit(void **state)
{
    (void)state;
    void *arrays[16];
    for (size_t i = 0; i < PTA_COUNT(arrays); i++)
        arrays[i] = allocate(1);
    for (size_t size = 64; size <= LIMIT / 20; size += size / 2)
        for (size_t i = 0; i < PTA_COUNT(arrays); i++) {
            assert_non_null(arrays[i] = pta_heap_resize(&heap, arrays[i], size));
            assert_non_null(allocate(40));
        }
}

static void a_forked_child_has_no_heap(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0)
        _exit(msync(heap.pages.start, PTA_PAGE, MS_ASYNC) == 0);
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_heap, close_heap)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_use_keeps_contents_and_stays_under_the_limit),
        TEST(refusals_are_counted_and_leave_the_heap_usable),
        TEST(freed_pages_go_back_to_the_kernel),
        TEST(zeroed_memory_is_not_touched),
        TEST(arrays_that_grow_in_turn_can_fill_most_of_the_limit),
        TEST(a_forked_child_has_no_heap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
