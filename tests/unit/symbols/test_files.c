#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "decode/symbols/lookup.h"
#include "decode/unwind/unwind.h"
#include "tests/unit/symbols/workshop.h"

#define ID "00112233445566778899aabbccddeeff00112233"
#define WITH_ID "-Wl,--build-id=0x" ID

/* The same size as the plain source's library, with other names and bytes. */
static const char other_source[] = "int wrong(int x) { return x + 9; }\n"
                                   "static int stolen(int x) { return x * x * 7 + 5; }\n"
                                   "int fake(int x) { return x - 9; }\n"
                                   "void *stolen_at = stolen;\n";

static void check_code(struct workshop *shop, const char *function)
{
    uint64_t address = workshop_address(shop, function);
    char bytes[48];
    assert_int_equal(pta_space_read(shop->space, address, UINT64_MAX, bytes, sizeof bytes),
                     sizeof bytes);
    assert_memory_equal(bytes, (void *)address, sizeof bytes);
    assert_string_equal(workshop_name(shop, address), function);
}

static const char *hidden_name(struct workshop *shop)
{
    return workshop_name(shop, workshop_pointer(shop, "hidden_at") + 1);
}

static void check_hidden_is_offset(struct workshop *shop)
{
    assert_string_equal(hidden_name(shop),
                        workshop_offset_name("a.so", workshop_pointer(shop, "hidden_at")));
}

static int copy_mapping(void *context, const struct pta_maps_line *line)
{
    struct pta_mapping *wanted = context;
    if (!line->executable || !strstr(line->mapping.path, wanted->path))
        return 0;
    const char *path = wanted->path;
    *wanted = line->mapping;
    wanted->path = path;
    return 1;
}

static struct pta_mapping mapping_of(struct workshop *shop, const char *name)
{
    struct pta_mapping mapping = { .path = workshop_path(shop, name) };
    assert_int_equal(pta_maps_of(0, copy_mapping, &mapping), 1);
    return mapping;
}

static void file_deleted_after_mapping_keeps_all_names(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_map(shop, "a.so");
    workshop_run(shop, "rm a.so");
    pta_space_map_self(shop->space, 100, NULL);
    assert_int_equal(pta_space_era(shop->space, 100, NULL), 0);
    check_code(shop, "first");
    assert_string_equal(hidden_name(shop), "hidden");
}

static void check_replaced_before_mapping(struct workshop *shop, const char *flags)
{
    workshop_build(shop, "a.so", flags, workshop_plain_source);
    workshop_build(shop, "new.so", flags, other_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    workshop_run(shop, "mv new.so a.so");
    /* In two pieces, so that /proc/self/map_files has neither, even for root. */
    mapping.end -= 8;
    assert_int_equal(pta_space_map(shop->space, &mapping), 0);
    check_code(shop, "first");
    check_hidden_is_offset(shop);
    assert_true(workshop_has_problem(shop, "replaced"));
}

static void replaced_file_is_read_from_memory(void **state)
{
    check_replaced_before_mapping(*state, "");
}

static void replaced_file_without_build_id_is_read_from_memory(void **state)
{
    check_replaced_before_mapping(*state, "-Wl,--build-id=none -Wl,--hash-style=sysv");
}

static void replaced_lld_file_is_read_from_memory(void **state)
{
    workshop_need("ld.lld");
    check_replaced_before_mapping(*state, "-fuse-ld=lld");
}

static void file_is_trusted_when_only_its_inode_number_differs(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "-Wl,--build-id=none", workshop_plain_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    mapping.inode ^= UINT64_C(1) << 40;
    mapping.end -= 8;
    pta_space_map(shop->space, &mapping);
    assert_string_equal(hidden_name(shop), "hidden");
}

static void closed_file_that_was_replaced_is_not_reopened(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_build(shop, "new.so", "", other_source);
    workshop_map(shop, "a.so");
    pta_modules_close_files(shop->modules, false);
    pta_modules_trim(shop->modules);
    workshop_run(shop, "mv new.so a.so");
    check_code(shop, "first");
    check_hidden_is_offset(shop);
}

static void names_read_first_outlive_the_files(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_map(shop, "a.so");
    pta_modules_close_files(shop->modules, true);
    pta_modules_trim(shop->modules);
    workshop_run(shop, "rm a.so");
    check_code(shop, "last");
    assert_string_equal(hidden_name(shop), "hidden");
}

static void check_rebuilt_plugin(struct workshop *shop, bool is_held)
{
    struct pta_symbol before;

    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_build(shop, "new.so", "", other_source);
    workshop_map(shop, "a.so");
    uint64_t first = workshop_address(shop, "first");
    check_code(shop, "first");
    workshop_unload(shop);
    if (!is_held)
        pta_modules_close_files(shop->modules, false);
    workshop_run(shop, "cat new.so > a.so");
    workshop_load(shop, "a.so");
    pta_space_map_self(shop->space, 100, NULL);
    check_code(shop, "wrong");

    pta_modules_trim(shop->modules);
    pta_space_symbol(shop->space, first, 50, &before);
    assert_string_not_equal(pta_catalog_function_name(&shop->catalog, before.function), "wrong");
}

static void plugin_rebuilt_in_place_gets_its_new_names(void **state)
{
    check_rebuilt_plugin(*state, true);
}

static void plugin_rebuilt_while_closed_gets_its_new_names(void **state)
{
    check_rebuilt_plugin(*state, false);
}

static void library_in_a_memory_file_has_names(void **state)
{
    struct workshop *shop = *state;
    int fd = memfd_create("plugin", 0);
    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_run(shop, "cat a.so >/proc/self/fd/%d && ln -s /proc/self/fd/%d link.so", fd, fd);
    workshop_map(shop, "link.so");
    check_code(shop, "first");
    close(fd);
}

static size_t count_descriptors(void)
{
    size_t count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void many_files_take_few_descriptors(void **state)
{
    struct workshop *shop = *state;
    size_t before = count_descriptors();

    workshop_build(shop, "a.so", "", workshop_plain_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    uint64_t first = workshop_address(shop, "first") - mapping.start;
    workshop_reset(shop, (struct pta_modules_options){ 0 });
    for (uint64_t i = 1; i <= 400; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d.so", (int)i);
        assert_int_equal(symlink("a.so", workshop_path(shop, name)), 0);
        pta_space_map(shop->space,
                      &(struct pta_mapping){ i << 20, (i << 20) + 4096, mapping.file_offset,
                                             .path = workshop_path(shop, name) });
        assert_string_equal(workshop_name(shop, (i << 20) + first), "first");
    }
    assert_in_range(count_descriptors(), before, before + 128);
    assert_string_equal(workshop_name(shop, (1 << 20) + first), "first");
    pta_modules_close_files(shop->modules, false);
    assert_int_equal(count_descriptors(), before);
}

static void split_debug_file(struct workshop *shop, const char *flags, const char *link)
{
    workshop_build(shop, "a.so", flags, workshop_plain_source);
    workshop_run(shop, "objcopy --only-keep-debug a.so a.dbg && objcopy --strip-all %s a.so", link);
    workshop_load(shop, "a.so");
}

static const char *hidden_name_after(struct workshop *shop, const char *command)
{
    char folders[600];
    workshop_run(shop, "%s", command);
    snprintf(folders, sizeof folders, "%s: %s/ :", workshop_path(shop, "none"),
             workshop_path(shop, "d"));
    workshop_reset(shop, (struct pta_modules_options){ .live = true, .debug_dirs = folders });
    pta_space_map_self(shop->space, 0, NULL);
    return hidden_name(shop);
}

static void debug_file_is_found_in_each_usual_place(void **state)
{
    static const char *const moves[] = {
        "true",
        "mkdir .debug && mv a.dbg .debug",
        "mkdir -p d$PWD && mv .debug/a.dbg d$PWD",
        "mv d$PWD/a.dbg d",
        "mv d/a.dbg d/a.so",
        "mkdir -p d/.build-id/00 && mv d/a.so d/.build-id/00/$REST.debug",
    };
    struct workshop *shop = *state;
    setenv("REST", &ID[2], 1);
    split_debug_file(shop, WITH_ID, "--add-gnu-debuglink=a.dbg");
    for (size_t i = 0; i < PTA_COUNT(moves); i++)
        assert_string_equal(hidden_name_after(shop, moves[i]), "hidden");
}

static void debug_file_of_another_build_is_refused(void **state)
{
    struct workshop *shop = *state;
    split_debug_file(shop, "", "--add-gnu-debuglink=a.dbg");
    workshop_build(shop, "a.dbg", "", other_source);
    hidden_name_after(shop, "true");
    check_hidden_is_offset(shop);
}

static void debuglink_without_build_id_is_checked_by_its_checksum(void **state)
{
    struct workshop *shop = *state;
    split_debug_file(shop, "-Wl,--build-id=none", "--add-gnu-debuglink=a.dbg");
    assert_string_equal(hidden_name_after(shop, "true"), "hidden");
    hidden_name_after(shop, "echo >> a.dbg");
    check_hidden_is_offset(shop);
}

static void set_build_id(struct pta_mapping *mapping, uint8_t size)
{
    mapping->build_id_size = size;
    for (size_t i = 0; i < size; i++)
        mapping->build_id[i] = (uint8_t)(i % 16 * 0x11);
}

static const char *recorded_name_after(struct workshop *shop, struct pta_mapping mapping,
                                       const char *command)
{
    workshop_run(shop, "%s", command);
    workshop_reset(shop, (struct pta_modules_options){ .symfs = workshop_path(shop, "root") });
    mapping.path = "/opt/a.so";
    set_build_id(&mapping, 20);
    pta_space_map(shop->space, &mapping);
    return hidden_name(shop);
}

static void file_outside_symfs_is_used_only_by_its_build_id(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", WITH_ID, workshop_plain_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    char path[128];
    snprintf(path, sizeof path, "%s", mapping.path);
    mapping.path = path;

    for (uint8_t size = 0; size <= 20; size += 20) {
        workshop_reset(shop, (struct pta_modules_options){ .symfs = workshop_path(shop, "root") });
        set_build_id(&mapping, size);
        pta_space_map(shop->space, &mapping);
        assert_int_equal(strcmp(hidden_name(shop), "hidden") == 0, size > 0);
        assert_int_equal(workshop_has_problem(shop, "a.so can't be opened under /"), size == 0);
    }
}

static void recorded_file_must_have_the_recorded_build_id(void **state)
{
    struct workshop *shop = *state;
    workshop_build(shop, "a.so", WITH_ID, workshop_plain_source);
    workshop_build(shop, "new.so", "", other_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    setenv("HOME", shop->folder, 1);

    assert_non_null(strstr(recorded_name_after(shop, mapping, "mkdir -p root/opt"), "a.so+0x"));
    assert_true(workshop_has_problem(shop, "/opt/a.so (build ID " ID ") can't be opened"));
    recorded_name_after(shop, mapping, "mkfifo root/opt/a.so");
    assert_true(workshop_has_problem(shop, "not an x86-64 ELF file"));
    assert_string_equal(recorded_name_after(shop, mapping, "rm root/opt/*; cp a.so root/opt"),
                        "hidden");
    assert_non_null(
        strstr(recorded_name_after(shop, mapping, "cp new.so root/opt/a.so"), "a.so+0x"));
    assert_true(workshop_has_problem(shop, "but " ID " was recorded"));
    assert_string_equal(recorded_name_after(shop, mapping,
                                            "d=.debug/.build-id/00/$(echo " ID " | cut -c3-); "
                                            "mkdir -p $d && cp a.so $d/elf"),
                        "hidden");
}

static void use_everything(struct workshop *shop, const struct pta_mapping *mapping)
{
    struct pta_unwinder *unwinder = pta_unwinder_new(shop->space);
    uint64_t stack[32] = { 0 }, addresses[8];
    struct pta_lookup lookup;
    uint32_t frames[8];
    bool complete;

    for (uint64_t at = mapping->start; at < mapping->start + 400; at += 7) {
        struct pta_snapshot snapshot = { .registers = { [PTA_RIP] = at, [PTA_RSP] = 1 << 20 },
                                         .stack = stack,
                                         .stack_size = sizeof stack };
        workshop_symbol(shop, at);
        assert_in_range(pta_space_frames(shop->space, at, 0, frames, 8), 1, 8);
        assert_in_range(pta_unwind(unwinder, &snapshot, addresses, 8, &complete), 1, 8);
    }
    pta_space_lookup(shop->space, "hidden", &lookup, &(struct pta_error){ 0 });
    pta_unwinder_free(unwinder);
}

static void damaged_file_does_no_harm(void **state)
{
    struct workshop *shop = *state;
    struct pta_buffer original = { 0 };
    unsigned short seed[3] = { 1, 2, 3 };
    int rounds = getenv("PTAGENT_LONG_TESTS") ? 50000 : 1000, noticed = 0;

    workshop_build(shop, "a.so", "-g -Wl,-z,noseparate-code", workshop_plain_source);
    workshop_load(shop, "a.so");
    struct pta_mapping mapping = mapping_of(shop, "a.so");
    mapping.file_offset = workshop_address(shop, "first") - mapping.start - 256;
    mapping.path = workshop_path(shop, "b.so");
    pta_buffer_read_file(&original, workshop_path(shop, "a.so"), PTA_MIB);
    int fd = open(mapping.path, O_RDWR | O_CREAT, 0600);
    for (int round = 0; round < rounds; round++) {
        assert_int_equal(pwrite(fd, original.bytes, original.size, 0), original.size);
        for (int i = 0; i <= round % 64; i++) {
            long bytes = round % 3 ? nrand48(seed) : -1;
            assert_true(
                pwrite(fd, &bytes, 1 + (size_t)round % 4, nrand48(seed) % (long)original.size) > 0);
        }
        if (round % 10 == 0)
            assert_int_equal(ftruncate(fd, nrand48(seed) % (long)original.size), 0);
        workshop_reset(shop, (struct pta_modules_options){ .cache_limit = PTA_MIB });
        pta_space_map(shop->space, &mapping);
        use_everything(shop, &mapping);
        noticed += workshop_has_problem(shop, "damaged");
    }
    assert_true(noticed >= rounds / 10);
    close(fd);
    pta_buffer_free(&original);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        workshop_test(file_deleted_after_mapping_keeps_all_names),
        workshop_test(replaced_file_is_read_from_memory),
        workshop_test(replaced_file_without_build_id_is_read_from_memory),
        workshop_test(replaced_lld_file_is_read_from_memory),
        workshop_test(file_is_trusted_when_only_its_inode_number_differs),
        workshop_test(closed_file_that_was_replaced_is_not_reopened),
        workshop_test(names_read_first_outlive_the_files),
        workshop_test(plugin_rebuilt_in_place_gets_its_new_names),
        workshop_test(plugin_rebuilt_while_closed_gets_its_new_names),
        workshop_test(library_in_a_memory_file_has_names),
        workshop_test(many_files_take_few_descriptors),
        workshop_test(debug_file_is_found_in_each_usual_place),
        workshop_test(debug_file_of_another_build_is_refused),
        workshop_test(debuglink_without_build_id_is_checked_by_its_checksum),
        workshop_test(file_outside_symfs_is_used_only_by_its_build_id),
        workshop_test(recorded_file_must_have_the_recorded_build_id),
        workshop_test(damaged_file_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
