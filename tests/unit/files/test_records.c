#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "decode/base/util.h"
#include "decode/files/perf_record.h"

#define HEADER(type, misc, words) \
    ((uint64_t)(type) | (uint64_t)(misc) << 32 | (uint64_t)(words)*8 << 48)
#define PAIR(first, second) ((uint64_t)(first) | (uint64_t)(second) << 32)
#define TEXT_AB 0x62612f /* "/ab" */

static const struct pta_perf_layout sideband = {
    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU |
                   PERF_SAMPLE_IDENTIFIER,
    .sample_id_all = true,
};

static const struct pta_perf_layout everything = {
    .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                   PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ |
                   PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK |
                   PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
    .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED,
    .sample_regs_user = 0x800383, /* AX, BX, SP, IP, FLAGS, R15 */
};

/* clang-format off */
static const uint64_t full_sample[] = {
    HEADER(PERF_RECORD_SAMPLE, 0, 32), 77, 0x1234, PAIR(5, 6), 1000, 0, 250,
    2, 0, 0, 0, 0, 0, /* two counts */
    2, 0x10, 0x20,    /* call chain */
    PAIR(4, 0),       /* raw */
    1, 0, 0, 0,       /* a branch */
    PERF_SAMPLE_REGS_ABI_64, 0xa, 0xb, 0x7000, 0x1234, 0xf1a9, 0x15,
    16, 0x5a, 0, 8,   /* stack */
};
/* clang-format on */

static void sample_fields_are_found_behind_those_of_varying_size(void **state)
{
    (void)state;
    struct pta_perf_record record;
    assert_int_equal(pta_perf_record_parse(&everything, full_sample, sizeof full_sample, &record),
                     0);
    const struct pta_snapshot *snapshot = &record.sample.snapshot;
    assert_true(record.id == 77 && record.pid == 5 && record.tid == 6 && record.time == 1000);
    assert_int_equal(record.sample.period, 250);
    assert_int_equal(record.sample.callchain_count, 2);
    assert_true(record.sample.has_snapshot);
    const uint64_t registers[PTA_REGISTER_COUNT] = {
        [PTA_RAX] = 0xa, [PTA_RBX] = 0xb, [PTA_RSP] = 0x7000, [PTA_RIP] = 0x1234, [PTA_R15] = 0x15
    };
    assert_memory_equal(snapshot->registers, registers, sizeof registers);
    assert_int_equal(snapshot->stack_size, 8);
    assert_int_equal(*(const uint64_t *)snapshot->stack, 0x5a);
    assert_int_equal(pta_perf_record_id(&sideband, full_sample, sizeof full_sample), 77);
}

static void a_record_shorter_than_its_fields_is_refused(void **state)
{
    (void)state;
    uint64_t words[PTA_COUNT(full_sample)];
    struct pta_perf_record record;
    memcpy(words, full_sample, sizeof words);
    assert_int_equal(pta_perf_record_parse(&everything, words, sizeof words - 1, &record),
                     -ENODATA);
    for (size_t count = 0; count < PTA_COUNT(words); count++) {
        words[0] = HEADER(PERF_RECORD_SAMPLE, 0, count);
        assert_int_equal(pta_perf_record_parse(&everything, words, sizeof words, &record),
                         count ? -EBADMSG : -EILSEQ);
    }
}

static void a_mapping_has_a_build_id_or_an_inode(void **state)
{
    (void)state;
    uint64_t words[] = { HEADER(PERF_RECORD_MMAP2, 0, 14),
                         PAIR(5, 6),
                         0x4000,
                         0x1000,
                         0x2000,
                         PAIR(20, 0xee),
                         99,
                         0,
                         PAIR(PROT_READ | PROT_EXEC, 0),
                         TEXT_AB,
                         PAIR(5, 6),
                         1000,
                         3,
                         77 };
    struct pta_perf_record record;
    const struct pta_mapping *mapping = &record.mmap.mapping;
    assert_int_equal(pta_perf_record_parse(&sideband, words, sizeof words, &record), 0);
    assert_true(record.time == 1000 && record.cpu == 3 && record.id == 77 &&
                record.mmap.executable);
    assert_true(mapping->start == 0x4000 && mapping->end == 0x5000 &&
                mapping->file_offset == 0x2000);
    assert_true(mapping->inode == 99 && mapping->build_id_size == 0);
    assert_string_equal(mapping->path, "/ab");

    words[0] = HEADER(PERF_RECORD_MMAP2, PERF_RECORD_MISC_MMAP_BUILD_ID, 14);
    assert_int_equal(pta_perf_record_parse(&sideband, words, sizeof words, &record), 0);
    assert_true(mapping->inode == 0 && mapping->build_id_size == 20 &&
                mapping->build_id[0] == 0xee);

    words[9] = UINT64_MAX; /* a path must not run on into the sample_id */
    assert_int_equal(pta_perf_record_parse(&sideband, words, sizeof words, &record), -EBADMSG);
}

static void a_fork_is_about_the_child(void **state)
{
    (void)state;
    uint64_t words[] = {
        HEADER(PERF_RECORD_FORK, 0, 8), PAIR(8, 5), PAIR(9, 6), 999, PAIR(5, 6), 1000, 3, 77
    };
    struct pta_perf_record record;
    assert_int_equal(pta_perf_record_parse(&sideband, words, sizeof words, &record), 0);
    assert_true(record.pid == 8 && record.tid == 9);
    assert_true(record.task.parent_pid == 5 && record.task.parent_tid == 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sample_fields_are_found_behind_those_of_varying_size),
        cmocka_unit_test(a_record_shorter_than_its_fields_is_refused),
        cmocka_unit_test(a_mapping_has_a_build_id_or_an_inode),
        cmocka_unit_test(a_fork_is_about_the_child),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
