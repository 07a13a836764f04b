#include "agent/attach/target.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "decode/base/now.h"

/* Bounds for lists that change, or are damaged, while they are read. */
#define MAX_OBJECTS 16384
#define MAX_CHAIN 65536
#define MAX_DYNAMIC_ENTRIES 2048

#define LOCK_PATIENCE (10 * PTA_SECOND)

bool pta_target_read(const struct pta_target *target, uint64_t address, void *to, size_t size)
{
    return pread(target->memory, to, size, (off_t)address) == (ssize_t)size;
}

bool pta_target_write(const struct pta_target *target, uint64_t address, const void *from,
                      size_t size)
{
    return pwrite(target->memory, from, size, (off_t)address) == (ssize_t)size;
}

void pta_target_read_text(const struct pta_target *target, uint64_t address, char *to, size_t size)
{
    ssize_t got = pread(target->memory, to, size - 1, (off_t)address);
    to[got > 0 ? got : 0] = '\0';
}

static uint32_t read_word(const struct pta_target *target, uint64_t array, uint64_t index)
{
    uint32_t word;
    return pta_target_read(target, array + 4 * index, &word, sizeof word) ? word : 0;
}

static bool read_auxiliary(pid_t id, uint64_t *vector, size_t size)
{
    int fd = open(pta_proc_path(id, "auxv").text, O_RDONLY | O_CLOEXEC);
    bool is_read = fd >= 0 && read(fd, vector, size) > 0;
    if (fd >= 0)
        close(fd);
    return is_read;
}

uint64_t pta_target_auxiliary(const struct pta_target *target, uint64_t type)
{
    for (size_t i = 0; i < PTA_COUNT(target->auxiliary); i += 2)
        if (target->auxiliary[i] == type)
            return target->auxiliary[i + 1];
    return 0;
}

bool pta_target_is_current(const struct pta_target *target)
{
    /* The descriptor stays with the old program's memory, which a parent may share. */
    uint64_t now[PTA_COUNT(target->auxiliary)] = { 0 };
    char byte;
    return pta_target_read(target, target->loader_state, &byte, 1) &&
           (!read_auxiliary(target->task.tid, now, sizeof now) ||
            memcmp(now, target->auxiliary, sizeof now) == 0);
}

static uint64_t address_if_named(const struct pta_target *target, const struct pta_object *object,
                                 uint32_t index, const char *name)
{
    Elf64_Sym symbol;
    char found[64];
    if (!pta_target_read(target, object->symbols + index * sizeof symbol, &symbol, sizeof symbol) ||
        symbol.st_shndx == SHN_UNDEF)
        return 0;
    pta_target_read_text(target, object->strings + symbol.st_name, found, sizeof found);
    return strcmp(found, name) == 0 ? object->bias + symbol.st_value : 0;
}

static uint64_t find_by_gnu_hash(const struct pta_target *target, const struct pta_object *object,
                                 const char *name)
{
    struct {
        uint32_t buckets, first_symbol, filter_words, filter_shift;
    } table;
    if (!pta_target_read(target, object->gnu_hash, &table, sizeof table) || !table.buckets)
        return 0;
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (unsigned char)*at;
    uint64_t buckets = object->gnu_hash + sizeof table + 8 * (uint64_t)table.filter_words;
    uint64_t chains = buckets + 4 * (uint64_t)table.buckets, address = 0;
    uint32_t first = read_word(target, buckets, hash % table.buckets);
    for (uint32_t index = first; first && index - first < MAX_CHAIN && !address; index++) {
        uint32_t link = read_word(target, chains, index - table.first_symbol);
        if ((link | 1) == (hash | 1))
            address = address_if_named(target, object, index, name);
        if (link & 1)
            break;
    }
    return address;
}

uint64_t pta_object_symbol(const struct pta_target *target, const struct pta_object *object,
                           const char *name)
{
    if (object->gnu_hash)
        return find_by_gnu_hash(target, object, name);
    uint64_t address = 0, count = pta_min(read_word(target, object->hash, 1), MAX_CHAIN);
    for (uint32_t index = 1; index < count && !address; index++)
        address = address_if_named(target, object, index, name);
    return address;
}

uint64_t pta_target_symbol(const struct pta_target *target, const char *name)
{
    uint64_t address = 0;
    for (size_t i = 0; i < target->objects.count && !address; i++)
        address = pta_object_symbol(target, &target->objects.items[i], name);
    return address;
}

/* The first segment of a type that has all of `flags`, in a shared object that starts at `base`. */
static bool find_segment(const struct pta_target *target, uint64_t base, uint32_t type,
                         uint32_t flags, Elf64_Phdr *segment)
{
    Elf64_Ehdr header;
    if (!pta_target_read(target, base, &header, sizeof header))
        return false;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (pta_target_read(target, base + header.e_phoff + i * sizeof *segment, segment,
                            sizeof *segment) &&
            segment->p_type == type && (segment->p_flags & flags) == flags)
            return true;
    return false;
}

uint64_t pta_object_find_code(const struct pta_target *target, const struct pta_object *object,
                              const void *bytes, size_t size)
{
    Elf64_Phdr code;
    if (!find_segment(target, object->bias, PT_LOAD, PF_X, &code))
        return 0;
    char piece[64 * PTA_KIB];
    uint64_t start = object->bias + code.p_vaddr, end = start + code.p_filesz;
    for (uint64_t at = start; at < end; at += sizeof piece - size) {
        size_t length = pta_min(sizeof piece, end - at);
        if (!pta_target_read(target, at, piece, length))
            break;
        const char *found = memmem(piece, length, bytes, size);
        if (found)
            return at + (uint64_t)(found - piece);
    }
    return 0;
}

static void read_dynamic_section(const struct pta_target *target, struct pta_object *object)
{
    Elf64_Dyn entry;
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        if (!pta_target_read(target, object->dynamic + i * sizeof entry, &entry, sizeof entry) ||
            entry.d_tag == DT_NULL)
            return;
        /* The loader adds the bias only where the section is writable. */
        uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < object->bias ? object->bias : 0);
        if (entry.d_tag == DT_SYMTAB)
            object->symbols = address;
        else if (entry.d_tag == DT_STRTAB)
            object->strings = address;
        else if (entry.d_tag == DT_STRSZ)
            object->strings_size = entry.d_un.d_val;
        else if (entry.d_tag == DT_GNU_HASH)
            object->gnu_hash = address;
        else if (entry.d_tag == DT_HASH)
            object->hash = address;
    }
}

static uint64_t find_loader_state(const struct pta_target *target)
{
    struct pta_object loader = { .bias = pta_target_auxiliary(target, AT_BASE) };
    if (!loader.bias) /* the loader was run as the program */
        loader.bias = pta_target_auxiliary(target, AT_PHDR) - sizeof(Elf64_Ehdr);
    Elf64_Phdr dynamic;
    if (!find_segment(target, loader.bias, PT_DYNAMIC, 0, &dynamic))
        return 0;
    loader.dynamic = loader.bias + dynamic.p_vaddr;
    read_dynamic_section(target, &loader);
    return pta_object_symbol(target, &loader, "_r_debug");
}

/* False if the list changed under us, or has no libc yet. */
static bool read_objects(struct pta_target *target)
{
    struct r_debug state;
    if (!pta_target_read(target, target->loader_state, &state, sizeof state))
        return false;
    struct link_map link;
    for (struct link_map *at = state.r_map, *previous = NULL; at; previous = at, at = link.l_next) {
        struct pta_object *object = pta_array_push(&target->objects);
        if (!object || target->objects.count > MAX_OBJECTS ||
            !pta_target_read(target, (uint64_t)at, &link, sizeof link) || link.l_prev != previous)
            return false;
        *object = (struct pta_object){ .bias = link.l_addr, .dynamic = (uint64_t)link.l_ld };
        pta_target_read_text(target, (uint64_t)link.l_name, object->path, sizeof object->path);
        read_dynamic_section(target, object);
        if (!target->libc.dynamic && pta_object_symbol(target, object, "gnu_get_libc_version"))
            target->libc = *object;
        if (object->bias == state.r_ldbase)
            target->loader = *object;
    }
    return target->libc.dynamic != 0;
}

static bool take_turn(int memory)
{
    for (uint64_t deadline = pta_now_ns() + LOCK_PATIENCE; pta_now_ns() < deadline; usleep(2000))
        if (flock(memory, LOCK_EX | LOCK_NB) == 0)
            return true;
    return false;
}

int pta_target_open(struct pta_target *target, const struct pta_task *task, struct pta_error *error)
{
    *target = (struct pta_target){ .pid = task->pid, .task = *task };
    target->memory = open(pta_proc_path(task->tid, "mem").text, O_RDWR | O_CLOEXEC);
    if (target->memory < 0)
        return pta_fail(error, EAGAIN, "try again", "can't open the memory of process %d: %s",
                        task->pid, pta_errno_text(errno));
    if (!take_turn(target->memory))
        return pta_fail(error, EBUSY, "try again when it has finished",
                        "another ptagent command is working on process %d", task->pid);
    if (read_auxiliary(task->tid, target->auxiliary, sizeof target->auxiliary))
        target->loader_state = find_loader_state(target);
    if (!target->loader_state || !read_objects(target))
        return pta_fail(error, EAGAIN, "try again once the program has started",
                        "process %d has not loaded glibc", task->pid);
    return 0;
}

void pta_target_close(struct pta_target *target)
{
    if (target->memory >= 0)
        close(target->memory);
    target->memory = -1;
    pta_array_free(&target->objects);
}
