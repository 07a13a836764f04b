#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <sys/stat.h>
#include <unistd.h>

#include "agent/family/archive.h"
#include "agent/family/channel.h"
#include "agent/family/protocol.h"
#include "tests/unit/family/reports.h"

#define LIMIT (256 * PTA_KIB)
#define LIVING 3 /* members up to this number are alive */

static bool may_return(const struct pta_record *record, const void *sender)
{
    return record->member <= LIVING || record->member == *(const uint64_t *)sender;
}

/* `ms` functions of a millisecond each, over the ten ticks up to `tsc`. */
static void add(struct pta_archive *archive, uint64_t member, uint32_t type, uint64_t tsc,
                unsigned ms)
{
    const uint32_t types[] = { type, type == PTA_TOTAL ? PTA_TOTAL_MORE : type };
    struct made_report made;
    struct pta_buffer out = { 0 };
    struct pta_message message;
    made_report_init(&made);
    made_report_fill(&made, (unsigned)tsc, ms);
    made.report.from_tsc = type == PTA_TOTAL ? 1 : tsc - 10;
    made.report.to_tsc = tsc;
    assert_true(pta_message_add_report(&out, types, 0, &made.report));
    for (struct pta_reader all = pta_messages_in(&out); pta_message_take(&all, &message);) {
        const struct pta_record record = { .member = member,
                                           .pid = (int32_t)member,
                                           .type = message.type,
                                           .from_tsc = made.report.from_tsc,
                                           .to_tsc = tsc };
        assert_int_equal(pta_archive_add(archive, record, message.body), 0);
        pta_archive_fit(archive, may_return, &member);
    }
    pta_buffer_free(&out);
    made_report_free(&made);
}

static uint64_t read_ms(const struct pta_archive *archive, struct pta_query query, uint64_t skipped)
{
    struct made_report made;
    struct pta_map skip = { 0 };
    made_report_init(&made);
    assert_true(!skipped || pta_map_put(&skip, skipped, 1));
    assert_true(pta_archive_read(archive, &query, PTA_REPORT_ALL, &skip, &made.report) >= 0);
    uint64_t ms = checked_cpu_ns(&made.report) / PTA_MILLISECOND;
    pta_map_free(&skip);
    made_report_free(&made);
    return ms;
}

static int open_archive(void **state)
{
    static struct pta_archive archive;
    pta_archive_init(&archive, LIMIT);
    pta_archive_load(&archive, true);
    *state = &archive;
    return !archive.lineage;
}

static int close_archive(void **state)
{
    pta_archive_close(*state, false);
    return 0;
}

static void a_total_replaces_earlier_deltas_but_spans_still_use_them(void **state)
{
    add(*state, 1, PTA_DELTA, 100, 1);
    add(*state, 2, PTA_DELTA, 100, 2);
    add(*state, 1, PTA_DELTA, 200, 4);
    add(*state, 1, PTA_TOTAL, 200, 8);
    add(*state, 1, PTA_DELTA, 300, 16);
    assert_int_equal(read_ms(*state, (struct pta_query){ 0 }, 0), 2 + 8 + 16);
    assert_int_equal(read_ms(*state, (struct pta_query){ 0 }, 1), 2);
    assert_int_equal(read_ms(*state, (struct pta_query){ .pid = 1 }, 0), 8 + 16);
    assert_int_equal(read_ms(*state, (struct pta_query){ .from_tsc = 150 }, 0), 4 + 16);
    assert_int_equal(read_ms(*state, (struct pta_query){ .from_tsc = 150, .to_tsc = 250 }, 0), 4);
    assert_int_equal(read_ms(*state, (struct pta_query){ .from_tsc = 1, .to_tsc = 150 }, 0), 1 + 2);
}

static void sums_stay_exact_within_the_limit(void **state)
{
    struct pta_archive *archive = *state;
    uint64_t all = 0, own[LIVING + 1] = { 0 };
    for (uint64_t turn = 1; turn <= 300; turn++) {
        uint64_t living = 1 + turn % LIVING, brief = LIVING + turn;
        add(archive, living, PTA_DELTA, 100 * turn, 20);
        add(archive, brief, PTA_DELTA, 100 * turn, 10);
        unsigned total = turn % 50 ? 10 : 1500; /* some in several pieces */
        add(archive, brief, PTA_TOTAL, 100 * turn, total);
        own[living] += 20;
        all += 20 + total;
        struct stat file;
        assert_int_equal(fstat(archive->file, &file), 0);
        assert_true((uint64_t)file.st_blocks * 512 < 2 * LIMIT);
    }
    assert_int_equal(read_ms(archive, (struct pta_query){ 0 }, 0), all);
    for (uint64_t living = 1; living <= LIVING; living++)
        assert_int_equal(read_ms(archive, (struct pta_query){ 0 }, living), all - own[living]);
}

static void an_heir_and_a_resumed_server_carry_on(void **state)
{
    struct pta_archive *archive = *state, heir;
    uint64_t lineage = archive->lineage;
    for (uint64_t turn = 1; turn <= 100; turn++)
        add(archive, turn, PTA_DELTA, 100 * turn, 50);
    pta_archive_init(&heir, LIMIT);
    pta_archive_hold(&heir, dup(archive->file));
    pta_archive_close(archive, true);
    struct pta_archive *both[] = { archive, &heir };
    for (size_t i = 0; i < PTA_COUNT(both); i++) {
        pta_archive_load(both[i], false);
        add(both[i], 1, PTA_DELTA, 20000, 1);
        assert_int_equal(both[i]->lineage, lineage);
        assert_int_equal(read_ms(both[i], (struct pta_query){ 0 }, 0), 5001);
    }
    pta_archive_close(&heir, false);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_archive, close_archive)
    const struct CMUnitTest tests[] = {
        TEST(a_total_replaces_earlier_deltas_but_spans_still_use_them),
        TEST(sums_stay_exact_within_the_limit),
        TEST(an_heir_and_a_resumed_server_carry_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
