#include <errno.h>
#include <string.h>

#include "decode/symbols/inlining.h"
#include "decode/symbols/module.h"
#include "decode/symbols/space_state.h"

enum {
    MAX_CACHED_ADDRESSES = 16000,
    MAX_FRAMES = 32, /* at one address */
};

struct pta_space *pta_space_new(struct pta_modules *modules, pid_t pid)
{
    struct pta_space *space = malloc(sizeof *space);
    if (space)
        *space =
            (struct pta_space){ .modules = modules, .jit = { .modules = modules, .pid = pid } };
    return space;
}

struct pta_catalog *pta_space_catalog(const struct pta_space *space)
{
    return space->modules->catalog;
}

static void forget_frames(struct pta_space *space)
{
    pta_map_free(&space->frames_of);
    pta_array_free(&space->frames);
}

void pta_space_free(struct pta_space *space)
{
    if (!space)
        return;
    pta_timeline_free(&space->timeline);
    pta_jit_free(&space->jit);
    forget_frames(space);
    free(space);
}

static bool is_generated(const char *path)
{
    static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage", "/SYSV",
                                            "anon_inode:" };
    if (!path || !path[0] || (path[0] == '[' && strcmp(path, PTA_VDSO) != 0))
        return true;
    for (size_t i = 0; i < PTA_COUNT(prefixes); i++)
        if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
            return true;
    return false;
}

int pta_space_map(struct pta_space *space, const struct pta_mapping *mapping)
{
    struct pta_placement placement = {
        .start = mapping->start,
        .end = mapping->end,
        .file_offset = mapping->file_offset,
        .tsc = mapping->tsc,

        .is_main = mapping->is_main,
    };
    struct pta_region region;

    if (mapping->start >= mapping->end)
        return -EINVAL;
    if (is_generated(mapping->path))
        return pta_timeline_add(&space->timeline, &placement);

    bool is_memfd = !strncmp(mapping->path, "/memfd:", 7);
    const struct pta_placement *known =
        pta_timeline_find(&space->timeline, mapping->start, mapping->tsc, &region);
    if (known &&
        (known->is_joined ||
         known->start - known->file_offset == mapping->start - mapping->file_offset) &&
        (known->module ? pta_module_is(known->module, mapping) : is_memfd)) {
        placement.module = known->module;
        return pta_timeline_add(&space->timeline, &placement);
    }
    struct pta_module *module = pta_module_get(space->modules, mapping);
    if (!module)
        return -ENOMEM;
    /* A memory file holds either a library or a compiler's output. */
    if (!is_memfd || module->file.files || module->build_id.size)
        placement.module = module;
    int result = pta_timeline_add(&space->timeline, &placement);
    pta_module_put(module);
    return result;
}

void pta_space_forget(struct pta_space *space, uint64_t tsc)
{
    pta_timeline_forget(&space->timeline, tsc);
}

uint64_t pta_space_era(struct pta_space *space, uint64_t tsc, uint64_t *end_tsc)
{
    return pta_timeline_era(&space->timeline, tsc, end_tsc);
}

static const struct pta_build_id *known_build_id(const struct pta_module *module)
{
    return module->file.files ? &module->file.layout.build_id : &module->build_id;
}

static uint32_t add_image(struct pta_catalog *catalog, const struct pta_placement *placement)
{
    char id[PTA_BUILD_ID_TEXT];
    pta_build_id_text(known_build_id(placement->module), id);
    return pta_catalog_add_image(catalog,
                                 &(struct pta_image){
                                     .start = placement->start,
                                     .end = placement->end,
                                     .file_offset = placement->file_offset,
                                     .path = pta_catalog_add_text(catalog, placement->module->path),
                                     .build_id = pta_catalog_add_text(catalog, id),
                                     .is_main = placement->is_main,
                                 });
}

static const struct pta_placement *find(struct pta_space *space, uint64_t address, uint64_t tsc,
                                        struct pta_region *region)
{
    struct pta_placement *placement = pta_timeline_find(&space->timeline, address, tsc, region);
    if (!placement || !placement->module)
        return placement;
    pta_module_open_recorded(placement->module);
    if (!placement->image)
        placement->image = add_image(space->modules->catalog, placement);
    region->module = placement->module;
    region->image = placement->image;
    region->bias =
        pta_layout_bias(&placement->module->file.layout, placement->start, placement->file_offset);
    return placement;
}

bool pta_space_find(struct pta_space *space, uint64_t address, uint64_t tsc,
                    struct pta_region *region)
{
    return find(space, address, tsc, region);
}

size_t pta_space_read(struct pta_space *space, uint64_t address, uint64_t tsc, void *to,
                      size_t size)
{
    struct pta_region region;
    size_t done = 0, part = 1;

    while (done < size && part) {
        uint64_t at = address + done;
        const struct pta_placement *placement = find(space, at, tsc, &region);
        if (!placement || !placement->module)
            break;
        part =
            pta_file_read(&placement->module->file, at - placement->start + placement->file_offset,
                          (char *)to + done, pta_min(size - done, region.end - at));
        done += part;
    }
    return done;
}

static void symbol_in(const struct pta_region *region, uint64_t address, struct pta_symbol *symbol)
{
    uint64_t within = address - region->bias;
    pta_module_symbol(region->module, within, symbol);
    symbol->start = address - pta_min(within - symbol->start, address - region->start);
    symbol->end = address + pta_min(symbol->end - within, region->end - address);
    if (symbol->entry)
        symbol->entry += region->bias;
}

void pta_space_symbol(struct pta_space *space, uint64_t address, uint64_t tsc,
                      struct pta_symbol *symbol)
{
    struct pta_region region;

    *symbol = (struct pta_symbol){ .start = address, .end = address + 1, .role = PTA_ROLE_UNKNOWN };
    if (!find(space, address, tsc, &region))
        return;
    if (region.module)
        symbol_in(&region, address, symbol);
    else
        pta_jit_symbol(&space->jit, address, symbol);
}

/* Returns how many; *lasts tells whether the answer holds for the whole era. */
static size_t make_frames(struct pta_space *space, uint64_t address, uint64_t tsc,
                          uint32_t ids[MAX_FRAMES], bool *lasts)
{
    struct pta_frame frames[MAX_FRAMES] = { 0 };
    struct pta_region region = { 0 };
    struct pta_symbol symbol;
    size_t count = 1;

    pta_space_symbol(space, address, tsc, &symbol);
    frames[0].function = symbol.function;
    *lasts = find(space, address, tsc, &region) && region.module && symbol.function;
    if (region.module)
        count = pta_dwarf_frames(region.module, address - region.bias, frames, MAX_FRAMES);
    for (size_t i = 0; i < count; i++) {
        /* Generated code comes and goes, and its addresses would fill the catalog. */
        frames[i].address = region.module ? address : symbol.entry;
        frames[i].image = region.image;
        ids[i] = pta_catalog_add_frame(space->modules->catalog, &frames[i]);
        *lasts &= ids[i] != 0;
    }
    return count;
}

size_t pta_space_frames(struct pta_space *space, uint64_t address, uint64_t tsc, uint32_t *frames,
                        size_t capacity)
{
    uint64_t era = pta_timeline_era(&space->timeline, tsc, NULL);
    if (era != space->frames_era || space->frames_of.count >= MAX_CACHED_ADDRESSES)
        forget_frames(space);
    space->frames_era = era;

    uint32_t made[MAX_FRAMES];
    const uint32_t *ids = made;
    uint64_t cached = pta_map_get(&space->frames_of, address);
    size_t count = cached >> 32, place = space->frames.count;
    if (cached && space->frames.items) {
        ids = space->frames.items + (uint32_t)cached;
    } else {
        bool lasts;
        count = make_frames(space, address, tsc, made, &lasts);
        if (lasts && pta_array_reserve(&space->frames, place + count) &&
            pta_map_put(&space->frames_of, address, count << 32 | place)) {
            memcpy(space->frames.items + place, made, count * sizeof *made);
            space->frames.count += count;
        }
    }
    count = pta_min(count, capacity);
    for (size_t i = 0; i < count; i++)
        frames[i] = ids[i];
    return count;
}

static int compare_age(const void *a, const void *b)
{
    const struct pta_placement *left = a, *right = b;
    return left->tsc != right->tsc ? pta_compare(left->tsc, right->tsc)
                                   : pta_compare(left->order, right->order);
}

static struct pta_mapping mapping_of(const struct pta_placement *placement)
{
    struct pta_mapping mapping = {
        .start = placement->start,
        .end = placement->end,
        .file_offset = placement->file_offset,
        .tsc = placement->tsc,
        .path = "//anon",
        .is_main = placement->is_main,
    };
    if (placement->module) {
        const struct pta_build_id *id = known_build_id(placement->module);
        mapping.path = placement->module->path;
        mapping.inode = placement->module->inode;
        mapping.build_id_size = (uint8_t)pta_min(id->size, sizeof mapping.build_id);
        memcpy(mapping.build_id, id->bytes, mapping.build_id_size);
    }
    return mapping;
}

int pta_space_list(struct pta_space *space, uint64_t from_tsc, uint64_t to_tsc,
                   pta_mapping_visitor *visit, void *context)
{
    struct pta_placement *shown = malloc((space->timeline.placements.count + 1) * sizeof *shown);
    size_t count = 0;
    int result = 0;

    if (!shown)
        return -ENOMEM;
    pta_array_each (placement, &space->timeline.placements)
        if (placement->tsc <= to_tsc && !pta_timeline_hides(&space->timeline, placement, from_tsc))
            shown[count++] = *placement;
    qsort(shown, count, sizeof *shown, compare_age);
    for (size_t i = 0; i < count && !result; i++) {
        struct pta_mapping mapping = mapping_of(&shown[i]);
        result = visit(context, &mapping);
    }
    free(shown);
    return result;
}
