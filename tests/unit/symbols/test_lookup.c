#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"
#include "decode/symbols/lookup.h"
#include "tests/unit/symbols/workshop.h"

static const char source[] =
    "extern \"C\" int puts(const char *);\n"
    "namespace net { struct Parser {\n"
    "  int feed(int); int feed(const char *); int finish() const; int operator()(int); ~Parser(); "
    "};\n"
    "int Parser::feed(int x) { return x + 1; }\n"
    "int Parser::feed(const char *x) { return *x; }\n"
    "int Parser::finish() const { return 3; }\n"
    "int Parser::operator()(int x) { return x + 4; }\n"
    "template <class T> T widen(T x) { return x * 5; } template long widen(long); }\n"
    "extern \"C\" {\n"
    "__attribute__((cold, noinline)) void complain(int) { puts(\"c\"); }\n"
    "static inline __attribute__((always_inline)) int only_inlined(int x) { return puts(\"i\") * "
    "x; }\n"
    "int handle_request(int x) { int y = only_inlined(x); if (y == 77) { complain(x); complain(y); "
    "x *= y; } return puts(\"b\") + x; }\n"
    "int scale(int x) { return x * 6; }\n"
    "int copy(int x) __asm__(\"scale.constprop.0\"); int copy(int x) { return x * 9; }\n"
    "static void *choose() { return (void *)scale; }\n"
    "int chosen(int) __attribute__((ifunc(\"choose\")));\n"
    "}\n";

static struct pta_lookup lookup;
static struct pta_error error;

static int find(struct workshop *shop, const char *name)
{
    return pta_space_lookup(shop->space, name, &lookup, &error);
}

static int load_library(void **state)
{
    if (workshop_open(state) != 0)
        return -1;
    workshop_build(*state, "libnet.so.1", "-g -fno-exceptions -x c++", source);
    workshop_map(*state, "libnet.so.1");
    return 0;
}

static void name_is_found_as_people_type_it(void **state)
{
    static const char *const forms[][2] = {
        { " handle_request\r\n", "handle_request" },
        { "libnet:handle_request", "handle_request" },
        { "libnet.so.1:net::Parser::finish", "_ZNK3net6Parser6finishEv" },
        { "_ZNK3net6Parser6finishEv", "_ZNK3net6Parser6finishEv" },
        { "net::Parser::finish() const", "_ZNK3net6Parser6finishEv" },
        { "Parser::finish", "_ZNK3net6Parser6finishEv" },
        { "net::Parser::feed(char const *)", "_ZN3net6Parser4feedEPKc" },
        { "Parser::feed(int)", "_ZN3net6Parser4feedEi" },
        { "net::Parser::operator()", "_ZN3net6ParserclEi" },
        { "net::widen", "_ZN3net5widenIlEET_S1_" },
        { "net::widen<long>", "_ZN3net5widenIlEET_S1_" },
        { "long net::widen<long>(long)", "_ZN3net5widenIlEET_S1_" },
    };
    struct workshop *shop = *state;
    for (size_t i = 0; i < PTA_COUNT(forms); i++) {
        if (find(shop, forms[i][0]) != 0)
            fail_msg("%s", error.cause);
        assert_int_equal(lookup.count, 1);
        assert_int_equal(lookup.matches[0].ranges[0].start, workshop_address(shop, forms[i][1]));
    }
}

static void match_has_its_cold_part_and_place_in_the_file(void **state)
{
    struct workshop *shop = *state;
    const struct pta_match *match = lookup.matches;
    char bytes[256];

    assert_int_equal(find(shop, "handle_request"), 0);
    assert_int_equal(match->range_count, 2);
    assert_int_equal(workshop_symbol(shop, match->ranges[1].start).role, PTA_ROLE_COLD);
    int fd = open(
        pta_catalog_text(&shop->catalog, pta_catalog_image(&shop->catalog, match->image)->path),
        O_RDONLY);
    for (const struct pta_code_range *range = match->ranges; range < match->ranges + 2; range++) {
        size_t size = range->end - range->start;
        assert_in_range(size, 8, sizeof bytes);
        assert_int_equal(pread(fd, bytes, size, (off_t)range->file_offset), size);
        assert_memory_equal(bytes, (void *)range->start, size);
    }
    close(fd);
}

static void compilers_copies_are_one_function(void **state)
{
    assert_int_equal(find(*state, "scale"), 0);
    assert_int_equal(lookup.count, 2);
    assert_int_equal(lookup.matches[0].is_copy + lookup.matches[1].is_copy, 1);
}

static void ifunc_is_marked(void **state)
{
    assert_int_equal(find(*state, "chosen"), 0);
    assert_true(lookup.matches[0].is_indirect);
}

static void current_version_of_a_symbol_wins(void **state)
{
    struct workshop *shop = *state;
    workshop_write(shop, "versions", "w",
                   "V1 { global: v; local: old; new; }; V2 { global: v; } V1;");
    for (int stripped = 0; stripped < 2; stripped++) {
        const char *module = stripped ? "b.so" : "a.so";
        workshop_build(shop, module,
                       stripped ? "-s -Wl,--version-script=versions"
                                : "-Wl,--version-script=versions",
                       "int old(void) { return 1; } int new(void) { return 2; }\n"
                       "__asm__(\".symver old,v@V1\\n.symver new,v@@V2\");");
        workshop_map(shop, module);
        assert_int_equal(find(shop, stripped ? "b.so:v" : "a.so:v"), 0);
        assert_int_equal(lookup.matches[0].ranges[0].start, workshop_address(shop, "v"));
    }
}

static void overloads_are_ambiguous_and_listed(void **state)
{
    assert_int_equal(find(*state, "net::Parser::feed"), -ENOTUNIQ);
    assert_int_equal(lookup.count, 2);
    assert_non_null(strstr(error.remedy, "libnet.so.1+0x"));
    assert_non_null(strstr(error.remedy, "net::Parser::feed(char const*)"));
}

static void unknown_name_is_answered_with_the_nearest(void **state)
{
    static const char *const typos[][2] = {
        { "handle_reqeust", "are handle_request" },
        { "HandleRequest", "are handle_request" },
        { "libnet:Parser::finsh", "are net::Parser::finish() const" },
        { "qqqqzzzzqqqq", "/functions" },
    };
    for (size_t i = 0; i < PTA_COUNT(typos); i++) {
        assert_int_equal(find(*state, typos[i][0]), -ENOENT);
        if (!strstr(error.remedy, typos[i][1]))
            fail_msg("%s: %s", typos[i][0], error.remedy);
    }
    assert_int_equal(find(*state, "libnone:scale"), -ENOENT);
    assert_non_null(strstr(error.cause, "no module"));
    assert_int_equal(find(*state, " "), -EINVAL);
}

static void inlined_function_says_so(void **state)
{
    struct workshop *shop = *state;
    assert_int_equal(find(shop, "only_inlined"), -ENOTSUP);
    assert_int_equal(pta_space_lookup(shop->space, "only_inlined", &lookup, NULL), -ENOENT);
}

static void address_must_be_a_functions_start(void **state)
{
    struct workshop *shop = *state;
    uint64_t start = workshop_address(shop, "handle_request");
    char name[128];

    snprintf(name, sizeof name, "%s", workshop_offset_name("libnet.so.1", start));
    assert_int_equal(find(shop, name), 0);
    *strchrnul(name, '+') = ' ';
    assert_int_equal(find(shop, name), 0);
    assert_int_equal(lookup.matches[0].ranges[0].start, start);
    assert_int_equal(find(shop, workshop_offset_name("libnet", start + 2)), -EINVAL);
    assert_non_null(strstr(error.cause, "inside handle_request"));
    assert_int_equal(find(shop, "libnet+0xffffffffff"), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(name_is_found_as_people_type_it),
        cmocka_unit_test(match_has_its_cold_part_and_place_in_the_file),
        cmocka_unit_test(compilers_copies_are_one_function),
        cmocka_unit_test(ifunc_is_marked),
        cmocka_unit_test(overloads_are_ambiguous_and_listed),
        cmocka_unit_test(unknown_name_is_answered_with_the_nearest),
        cmocka_unit_test(inlined_function_says_so),
        cmocka_unit_test(address_must_be_a_functions_start),
        cmocka_unit_test(current_version_of_a_symbol_wins),
    };
    return cmocka_run_group_tests(tests, load_library, workshop_close);
}
