#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/buffer.h"
#include "decode/base/now.h"
#include "tests/unit/symbols/workshop.h"

static char map_name[32];

static void start(struct workshop *shop, bool live, size_t cache_limit)
{
    snprintf(map_name, sizeof map_name, "tmp/perf-%d.map", (int)getpid());
    workshop_run(shop, "mkdir -p tmp");
    workshop_reset(shop, (struct pta_modules_options){
                             .symfs = shop->folder, .live = live, .cache_limit = cache_limit });
    pta_space_map(shop->space, &(struct pta_mapping){ 0x1000, 0x10000000, .path = "//anon" });
}

static void await_name(struct workshop *shop, uint64_t address, const char *name)
{
    uint64_t deadline = pta_now_ns() + 20 * PTA_SECOND;
    while (strcmp(workshop_name(shop, address), name) != 0 && pta_now_ns() < deadline)
        usleep(1000);
    assert_string_equal(workshop_name(shop, address), name);
}

static void map_is_read_however_it_was_saved(void **state)
{
    struct workshop *shop = *state;
    char byte;

    start(shop, false, 0);
    workshop_write(shop, map_name, "w",
                   "\xef\xbb\xbf"
                   "1000 10 JS:*first app.js:1:2\r\n"
                   "\r\nnot a line\n1100\n1200 10\n1300 0 empty\nffffffffffffffff 20 wraps\n"
                   "  0x0000000000002A00\t0X0010   void Main.run(int)  \n"
                   "2b00 10 bare\r2c00 10 returns\r"
                   "3000 10 no newline");
    assert_string_equal(workshop_name(shop, 0x2b00), "bare");
    assert_string_equal(workshop_name(shop, 0x2c00), "returns");
    assert_string_equal(workshop_name(shop, 0x100f), "JS:*first app.js:1:2");
    assert_string_equal(workshop_name(shop, 0x2a08), "void Main.run(int)");
    assert_string_equal(workshop_name(shop, 0x3000), "no newline");
    assert_int_equal(workshop_symbol(shop, 0x2a08).entry, 0x2a00);
    assert_string_equal(workshop_name(shop, 0x1010), "[jit]");
    assert_string_equal(workshop_name(shop, 0x1200), "[jit]");
    assert_int_equal(pta_space_read(shop->space, 0x1000, 0, &byte, 1), 0);
}

static void recorded_map_may_lie_beside_the_other_files(void **state)
{
    struct workshop *shop = *state;

    start(shop, false, 0);
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
    assert_true(workshop_has_problem(shop, workshop_path(shop, map_name)));
    start(shop, false, 0);
    workshop_write(shop, basename(map_name), "w", "1000 10 beside\n");
    assert_string_equal(workshop_name(shop, 0x1000), "beside");
}

static void growing_map_is_followed_and_later_lines_win(void **state)
{
    struct workshop *shop = *state;

    start(shop, true, 0);
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
    assert_true(workshop_has_problem(shop, "perf-"));
    workshop_write(shop, map_name, "w", "1000 100 old\n2000 10 unfin");
    workshop_run(shop, "touch -d '+1 hour' %s", map_name); /* just written, however slow the test */
    await_name(shop, 0x1000, "old");
    assert_string_equal(workshop_name(shop, 0x2000), "[jit]");
    workshop_write(shop, map_name, "a", "ished\n1080 100 new\n");
    await_name(shop, 0x2000, "unfinished");
    assert_string_equal(workshop_name(shop, 0x1090), "new");
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
}

static void last_line_needs_no_newline_once_the_map_has_settled(void **state)
{
    struct workshop *shop = *state;

    start(shop, true, 0);
    workshop_write(shop, map_name, "w", "1000 10 first\n2000 10 last");
    workshop_run(shop, "touch -d '-1 minute' %s", map_name);
    assert_string_equal(workshop_name(shop, 0x2000), "last");
    workshop_write(shop, map_name, "a", "ing\n3000 10 third\n");
    await_name(shop, 0x3000, "third");
    assert_string_equal(workshop_name(shop, 0x2000), "lasting");
    assert_string_equal(workshop_name(shop, 0x1000), "first");
}

static void rewritten_map_is_read_afresh(void **state)
{
    struct workshop *shop = *state;

    start(shop, true, 0);
    workshop_write(shop, map_name, "w", "1000 10 first\n2000 10 second\n");
    await_name(shop, 0x1000, "first");
    workshop_write(shop, map_name, "w", "3000 10 a longer name\n1000 10 again\n2000 10 other\n");
    await_name(shop, 0x3000, "a longer name");
    assert_string_equal(workshop_name(shop, 0x1000), "again");
    assert_string_equal(workshop_name(shop, 0x2000), "other");
}

static void long_map_keeps_its_newest_names_within_the_limit(void **state)
{
    struct workshop *shop = *state;
    struct pta_buffer text = { 0 };

    start(shop, true, PTA_MIB);
    for (unsigned i = 0; i < 200000; i++)
        pta_buffer_printf(&text, "%x 10 f%u\n", 0x1000 + 16 * i, i);
    workshop_write(shop, map_name, "w", text.bytes);
    pta_buffer_free(&text);
    await_name(shop, 0x1000 + 16 * 199999, "f199999");
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
}

static void link_or_pipe_is_no_map(void **state)
{
    struct workshop *shop = *state;

    start(shop, true, 0);
    workshop_write(shop, "target", "w", "1000 10 linked\n");
    workshop_run(shop, "ln -s ../target %s", map_name);
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
    start(shop, true, 0);
    workshop_run(shop, "rm %s && mkfifo %s", map_name, map_name);
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
}

static void another_users_map_is_ignored(void **state)
{
    struct workshop *shop = *state;

    start(shop, true, 0);
    workshop_write(shop, map_name, "w", "1000 10 foreign\n");
    if (chown(workshop_path(shop, map_name), geteuid() + 1, (gid_t)-1) != 0) {
        print_message("only root can make a file for another user\n");
        skip();
    }
    assert_string_equal(workshop_name(shop, 0x1000), "[jit]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(map_is_read_however_it_was_saved),
        workshop_test(recorded_map_may_lie_beside_the_other_files),
        workshop_test(growing_map_is_followed_and_later_lines_win),
        workshop_test(last_line_needs_no_newline_once_the_map_has_settled),
        workshop_test(rewritten_map_is_read_afresh),
        workshop_test(long_map_keeps_its_newest_names_within_the_limit),
        workshop_test(link_or_pipe_is_no_map),
        workshop_test(another_users_map_is_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
