#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#include "decode/base/util.h"
#include "tests/unit/symbols/workshop.h"

static const char cold_source[] =
    "#include <stdio.h>\n"
    "__attribute__((cold, noinline)) void complain(int x) { printf(\"%d\", x); }\n"
    "static int work(int x) { int y = puts(\"a\"); if (y == 77) { complain(x); complain(y); "
    "x *= y; } return puts(\"b\") + x; }\n"
    "void *work_at = work;\n";

static const char inline_source[] =
    "void outside(void);\n"
    "static inline __attribute__((always_inline)) void inner(void) {\n"
    "    __asm__ volatile(\".globl spot\\nspot: nop\");\n"
    "}\n"
    "static inline __attribute__((always_inline)) void middle(void) {\n"
    "    inner();\n"
    "}\n"
    "void outer(void) {\n"
    "    middle();\n"
    "}\n";

/* The first address with a role in the mapping around `near`, or 0. */
static uint64_t find_role(struct workshop *shop, uint64_t near, enum pta_symbol_role role,
                          const char *name)
{
    struct pta_region region;
    assert_true(pta_space_find(shop->space, near, UINT64_MAX, &region));
    for (uint64_t at = region.start; at < region.end; at = workshop_symbol(shop, at).end)
        if (workshop_symbol(shop, at).role == role &&
            (!name || !strcmp(workshop_name(shop, at), name)))
            return at;
    return 0;
}

static void alias_a_programmer_would_write_wins(void **state)
{
    struct workshop *shop = *state;
    workshop_write(shop, "versions", "w", "V1 { global: *; };");
    workshop_build(shop, "a.so", "-Wl,--version-script=versions",
                   "int __lib_fetch(int x) { return x + 1; }\n"
                   "int fetch(int) __attribute__((weak, alias(\"__lib_fetch\")));\n"
                   "int fetch64(int) __attribute__((alias(\"__lib_fetch\")));\n"
                   "int __old_store(int x) { return x + 2; }\n"
                   "__asm__(\".symver __old_store,store@V1\");\n");
    workshop_map(shop, "a.so");
    assert_string_equal(workshop_name(shop, workshop_address(shop, "fetch") + 1), "fetch");
    assert_string_equal(workshop_name(shop, workshop_address(shop, "__old_store")), "store");
    assert_string_equal(workshop_name(shop, (uint64_t)dlsym(RTLD_DEFAULT, "__libc_malloc")),
                        "malloc");
}

static void cpp_and_rust_names_are_demangled(void **state)
{
    static const char *const names[][2] = {
        { "_ZN3net6Parser5parseEPKcm", "net::Parser::parse(char const*, unsigned long)" },
        { "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
        { "_RNvNtCs1234_7mycrate6parser5parse", "mycrate::parser::parse" },
        { "_Znot_mangled", "_Znot_mangled" },
    };
    struct workshop *shop = *state;
    for (size_t i = 0; i < PTA_COUNT(names); i++) {
        char line[128];
        snprintf(line, sizeof line, "int %s(void) { return %zu; }\n", names[i][0], i);
        workshop_write(shop, "names.c", "a", line);
    }
    workshop_build(shop, "a.so", "names.c", "");
    workshop_map(shop, "a.so");
    for (size_t i = 0; i < PTA_COUNT(names); i++)
        assert_string_equal(workshop_name(shop, workshop_address(shop, names[i][0])), names[i][1]);
}

static void stripped_function_never_takes_its_neighbours_name(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "-s", workshop_plain_source);
    workshop_build(shop, "b.so", "-s -Wl,--no-eh-frame-hdr", workshop_plain_source);
    workshop_build(shop, "c.so", "-s -fno-asynchronous-unwind-tables", workshop_plain_source);

    for (int i = 0; i < 2; i++) {
        const char *module = i ? "b.so" : "a.so";
        workshop_map(shop, module);
        uint64_t hidden = workshop_pointer(shop, "hidden_at");
        struct pta_symbol symbol = workshop_symbol(shop, hidden + 3);
        assert_string_equal(workshop_name(shop, hidden + 3), workshop_offset_name(module, hidden));
        assert_true(pta_catalog_function(&shop->catalog, symbol.function)->unnamed);
        assert_int_equal(symbol.entry, hidden);
        assert_true(symbol.end <= workshop_address(shop, "last"));
    }
    assert_true(workshop_has_problem(shop, "a.so is stripped"));

    workshop_map(shop, "c.so");
    uint64_t inside = workshop_pointer(shop, "hidden_at") + 3;
    assert_int_equal(workshop_symbol(shop, inside).role, PTA_ROLE_UNKNOWN);
    assert_string_equal(workshop_name(shop, inside), workshop_offset_name("c.so", inside));
}

static void cold_part_belongs_to_its_function(void **state)
{
    struct workshop *shop = *state;
    for (int stripped = 0; stripped < 2; stripped++) {
        const char *module = stripped ? "b.so" : "a.so";
        workshop_build(shop, module, stripped ? "-s" : "", cold_source);
        workshop_map(shop, module);
        uint64_t work = workshop_pointer(shop, "work_at");
        uint64_t cold = find_role(shop, work, PTA_ROLE_COLD, NULL);
        assert_int_not_equal(cold, 0);
        assert_int_equal(workshop_symbol(shop, cold).entry, work);
        assert_string_equal(workshop_name(shop, cold),
                            stripped ? workshop_offset_name(module, work) : "work");
    }
}

static void check_stubs(struct workshop *shop, const char *module, const char *flags)
{
    workshop_build(shop, module, flags, cold_source);
    workshop_map(shop, module);
    assert_true(find_role(shop, workshop_pointer(shop, "work_at"), PTA_ROLE_PLT, "puts@plt"));
}

static void every_kind_of_stub_is_recognised(void **state)
{
    struct workshop *shop = *state;
    check_stubs(shop, "lazy.so", "-s");
    assert_true(
        find_role(shop, workshop_pointer(shop, "work_at"), PTA_ROLE_PLT, "__cxa_finalize@plt"));
    check_stubs(shop, "ibt.so", "-fcf-protection -Wl,-z,ibtplt");
    check_stubs(shop, "now.so", "-Wl,-z,now");
}

static void lld_layout_is_understood(void **state)
{
    struct workshop *shop = *state;
    workshop_need("ld.lld");
    check_stubs(shop, "lld.so", "-fuse-ld=lld");
    assert_string_equal(workshop_name(shop, workshop_pointer(shop, "work_at")), "work");
}

static void thunks_are_recognised_with_or_without_names(void **state)
{
    static const char source[] = "int call(int (*f)(void)) { return f() + 1; }";
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "-fcf-protection=none -mindirect-branch=thunk", source);
    workshop_run(shop, "strip a.so -o b.so");
    for (int i = 0; i < 2; i++) {
        workshop_map(shop, i ? "b.so" : "a.so");
        assert_true(find_role(shop, workshop_address(shop, "call"), PTA_ROLE_THUNK, NULL));
    }
}

static void resolver_is_recognised_in_a_stripped_loader(void **state)
{
    struct workshop *shop = *state;
    struct pta_region region;

    pta_space_map_self(shop->space, 0, NULL);
    uint64_t loader = (uint64_t)dlsym(RTLD_DEFAULT, "_dl_debug_state");
    uint64_t resolver = find_role(shop, loader, PTA_ROLE_RESOLVER, NULL);
    assert_true(pta_space_find(shop->space, resolver, 0, &region));

    /* Without its build ID, no debug file is found. */
    struct pta_image image = *pta_catalog_image(&shop->catalog, region.image);
    workshop_run(shop, "strip -R .note.gnu.build-id -R .gnu_debuglink %s -o ld.so 2>/dev/null",
                 pta_catalog_text(&shop->catalog, image.path));
    workshop_reset(shop, (struct pta_modules_options){ 0 });
    pta_space_map(shop->space, &(struct pta_mapping){ image.start, image.end, image.file_offset,
                                                      .path = workshop_path(shop, "ld.so") });
    resolver = find_role(shop, loader, PTA_ROLE_RESOLVER, NULL);
    assert_non_null(strstr(workshop_name(shop, resolver), "ld.so+0x"));
}

static void vdso_is_read_only_for_the_same_build(void **state)
{
    struct workshop *shop = *state;
    uint64_t base = getauxval(AT_SYSINFO_EHDR);
    struct pta_mapping mapping = { base, base + 8192, .path = "[vdso]" };
    char bytes[64];

    pta_space_map_self(shop->space, 0, NULL);
    uint64_t function = find_role(shop, base, PTA_ROLE_FUNCTION, "clock_gettime");
    assert_int_not_equal(function, 0);

    mapping.build_id_size = pta_own_vdso_build_id(mapping.build_id);
    workshop_reset(shop, (struct pta_modules_options){ 0 });
    pta_space_map(shop->space, &mapping);
    assert_string_equal(workshop_name(shop, function), "clock_gettime");
    assert_int_equal(pta_space_read(shop->space, function, 0, bytes, sizeof bytes), sizeof bytes);
    assert_memory_equal(bytes, (void *)function, sizeof bytes);

    mapping.build_id[3] ^= 1;
    pta_space_map(shop->space, &mapping);
    assert_int_equal(pta_space_read(shop->space, function, 0, bytes, sizeof bytes), 0);
    assert_true(workshop_has_problem(shop, "another kernel"));
}

static void check_inlined_frames(struct workshop *shop, const char *module)
{
    static const struct {
        const char *name;
        uint32_t line;
    } wanted[] = { { "outer", 9 }, { "middle", 6 }, { "inner", 3 } };
    uint32_t frames[8];

    workshop_map(shop, module);
    for (int round = 0; round < 2; round++) {
        uint64_t spot = workshop_address(shop, "spot");
        assert_int_equal(pta_space_frames(shop->space, spot, 0, frames, 8), PTA_COUNT(wanted));
        for (size_t i = 0; i < PTA_COUNT(wanted); i++) {
            const struct pta_frame *frame = pta_catalog_frame(&shop->catalog, frames[i]);
            assert_string_equal(pta_catalog_function_name(&shop->catalog, frame->function),
                                wanted[i].name);
            assert_non_null(strstr(pta_catalog_text(&shop->catalog, frame->file), "source.c"));
            assert_int_equal(frame->line, wanted[i].line);
            assert_int_equal(frame->inlined, i > 0);
        }
        assert_int_equal(pta_space_frames(shop->space, spot, 0, frames, 1), 1);
        pta_modules_trim(shop->modules);
    }
}

static void inlined_frames_have_names_and_lines(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "5.so", "-gdwarf-5", inline_source);
    check_inlined_frames(shop, "5.so");
    workshop_build(shop, "4.so", "-gdwarf-4 -gz", inline_source);
    check_inlined_frames(shop, "4.so");
    workshop_build(shop, "lto.so", "-g -flto", inline_source);
    check_inlined_frames(shop, "lto.so");
}

static void last_frame_that_fits_keeps_its_own_line(void **state)
{
    struct workshop *shop = *state;
    uint32_t frames[64];

    /* fN is on line N. */
    workshop_write(shop, "deep.c", "w",
                   "#define INLINE static inline __attribute__((always_inline))\n"
                   "INLINE void f2(void) { __asm__ volatile(\".globl spot\\nspot: nop\"); }\n");
    for (int i = 3; i < 40; i++) {
        char line[64];
        snprintf(line, sizeof line, "INLINE void f%d(void) { f%d(); }\n", i, i - 1);
        workshop_write(shop, "deep.c", "a", line);
    }
    workshop_write(shop, "deep.c", "a", "void f40(void) { f39(); }\n");
    workshop_build(shop, "a.so", "-g deep.c", "");
    workshop_map(shop, "a.so");
    size_t count = pta_space_frames(shop->space, workshop_address(shop, "spot"), 0, frames, 64);
    assert_in_range(count, 32, 39);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pta_catalog_frame(&shop->catalog, frames[i])->line, 40 - i);
}

static void sibling_among_the_children_is_no_endless_walk(void **state)
{
    /* A unit for `spot`, in which each DIE names its first child as its sibling. */
    static const char source[] =
        ".text; .globl spot; spot: .Lcode: ret\n"
        ".section .debug_abbrev\n"
        ".byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0, 2, 0x0b, 1, 0x01, 0x13, 0, 0, 0\n"
        ".section .debug_info\n"
        ".Lunit: .long .Lend - .Lunit - 4; .short 4; .long 0; .byte 8\n"
        ".byte 1; .quad .Lcode; .byte 1\n"
        ".rept 60; .byte 2; .long . + 4 - .Lunit; .endr\n"
        ".zero 61; .Lend:\n"
        ".section .note.GNU-stack\n";
    struct workshop *shop = *state;
    uint32_t frames[8];

    workshop_build(shop, "a.so", "-x assembler", source);
    workshop_map(shop, "a.so");
    assert_int_equal(pta_space_frames(shop->space, workshop_address(shop, "spot"), 0, frames, 8),
                     1);
}

static void clangs_dwarf_needs_no_address_index(void **state)
{
    struct workshop *shop = *state;
    workshop_need("clang");
    workshop_write(shop, "source.c", "w", inline_source);
    workshop_run(shop, "clang -O2 -g -shared -fPIC source.c -o a.so");
    check_inlined_frames(shop, "a.so");
}

static void dwarf_shared_by_dwz_is_followed(void **state)
{
    struct workshop *shop = *state;
    workshop_need("dwz");
    workshop_build(shop, "a.so", "-g -include stdio.h -fno-eliminate-unused-debug-types",
                   inline_source);
    workshop_run(shop, "cp a.so b.so && dwz -m shared.debug a.so b.so");
    check_inlined_frames(shop, "a.so");
}

static void dwarf_over_the_limit_is_left_unread(void **state)
{
    struct workshop *shop = *state;
    uint32_t frames[8];

    workshop_reset(shop, (struct pta_modules_options){ .live = true, .cache_limit = 256 });
    workshop_build(shop, "a.so", "-g", inline_source);
    workshop_map(shop, "a.so");
    assert_int_equal(pta_space_frames(shop->space, workshop_address(shop, "spot"), 0, frames, 8),
                     1);
    assert_string_equal(workshop_name(shop, workshop_address(shop, "spot")), "outer");
    assert_true(workshop_has_problem(shop, "DWARF"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(alias_a_programmer_would_write_wins),
        workshop_test(cpp_and_rust_names_are_demangled),
        workshop_test(stripped_function_never_takes_its_neighbours_name),
        workshop_test(cold_part_belongs_to_its_function),
        workshop_test(every_kind_of_stub_is_recognised),
        workshop_test(lld_layout_is_understood),
        workshop_test(thunks_are_recognised_with_or_without_names),
        workshop_test(resolver_is_recognised_in_a_stripped_loader),
        workshop_test(vdso_is_read_only_for_the_same_build),
        workshop_test(inlined_frames_have_names_and_lines),
        workshop_test(last_frame_that_fits_keeps_its_own_line),
        workshop_test(sibling_among_the_children_is_no_endless_walk),
        workshop_test(clangs_dwarf_needs_no_address_index),
        workshop_test(dwarf_shared_by_dwz_is_followed),
        workshop_test(dwarf_over_the_limit_is_left_unread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
