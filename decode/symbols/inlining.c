#include "decode/symbols/inlining.h"

#include <dwarf.h>
#include <errno.h>
#include <setjmp.h>
#include <string.h>

#include "decode/symbols/dwarf_file.h"

enum {
    MAX_DEPTH = 64,
    LINE_BYTES = 64,   /* what libdw keeps for a row of a line table, */
    UNIT_BYTES = 2048, /* and for a unit */
    HEADROOM = 96 * 1024,
};

struct job {
    struct pta_module *module;
    struct pta_dwarf *dwarf;
    uint64_t address;
    struct pta_frame *frames;
    size_t count, capacity;
    const char *name;
    bool found, is_cut;
};

/* libdw ends the process when memory is short, unless a handler without arguments leaves first. */
static _Thread_local jmp_buf *escape;

static __attribute__((noreturn)) void leave_libdw(void)
{
    longjmp(*escape, 1);
}

/* libdw's small hash tables crash instead of calling the handler. */
static bool has_headroom(void)
{
    void *volatile headroom = malloc(HEADROOM);
    bool has_it = headroom;
    free(headroom);
    return has_it;
}

/* A unit's hash table is made on its first use, and grows as its DIEs are read. */
static bool enter_unit(const struct job *job, const struct pta_dwarf_unit *unit, Dwarf_Die *die)
{
    if (!unit->is_indexed && !has_headroom())
        leave_libdw();
    errno = 0;
    bool exists = dwarf_offdie(job->dwarf->libdw, unit->offset, die);
    if (errno == ENOMEM)
        leave_libdw();
    return exists;
}

static bool run_guarded(void (*work)(struct job *), struct job *job)
{
    jmp_buf place;

    if (!(job->dwarf = pta_dwarf_open(job->module)))
        return false;
    if (!has_headroom())
        return false;
    dwarf_new_oom_handler(job->dwarf->libdw, leave_libdw);
    if (job->dwarf->shared)
        dwarf_new_oom_handler(job->dwarf->shared, leave_libdw);
    escape = &place;
    if (setjmp(place))
        pta_dwarf_close(job->module);
    else
        work(job);
    escape = NULL;
    return job->module->dwarf;
}

static void add_ranges(pta_dwarf_ranges *ranges, Dwarf_Die *die, uint64_t item)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        /* Code that the linker discarded is left at address 0. */
        struct pta_dwarf_range *range = start && start < end ? pta_array_push(ranges) : NULL;
        if (range)
            *range = (struct pta_dwarf_range){ start, end, item };
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return pta_compare(((const struct pta_dwarf_range *)a)->start,
                       ((const struct pta_dwarf_range *)b)->start);
}

static int compare_address(const void *key, const void *item)
{
    const struct pta_dwarf_range *range = item;
    uint64_t address = *(const uint64_t *)key;
    return (address >= range->end) - (address < range->start);
}

static void finish_ranges(struct job *job, pta_dwarf_ranges *ranges)
{
    if (ranges->count)
        qsort(ranges->items, ranges->count, sizeof *ranges->items, compare_ranges);
    pta_dwarf_charge(job->module, ranges->capacity * sizeof *ranges->items);
}

static const struct pta_dwarf_range *range_at(const pta_dwarf_ranges *ranges, uint64_t address)
{
    return ranges->count ? bsearch(&address, ranges->items, ranges->count, sizeof *ranges->items,
                                   compare_address)
                         : NULL;
}

/* libdw's own search by address needs .debug_aranges, which clang leaves out. */
static void index_units(struct job *job)
{
    struct pta_dwarf *dwarf = job->dwarf;
    size_t header_size;
    Dwarf_Die die;

    if (dwarf->units.count)
        return;
    for (Dwarf_Off at = 0, next;
         !dwarf_nextcu(dwarf->libdw, at, &next, &header_size, NULL, NULL, NULL) && next > at;
         at = next) {
        struct pta_dwarf_unit *unit = pta_array_push(&dwarf->units);
        if (!unit)
            break;
        *unit = (struct pta_dwarf_unit){ .offset = at + header_size };
        if (enter_unit(job, unit, &die))
            add_ranges(&dwarf->unit_ranges, &die, dwarf->units.count - 1);
        if (!pta_dwarf_charge(job->module, UNIT_BYTES))
            break;
    }
    finish_ranges(job, &dwarf->unit_ranges);
}

typedef void die_visitor(void *context, Dwarf_Die *die, int tag);

/* Returns the offset of the last DIE visited. In a damaged file a sibling may lie among the
 * children, and following both would take exponential time. */
static Dwarf_Off visit_tree(Dwarf_Die *parent, die_visitor *visit, void *context, unsigned depth)
{
    Dwarf_Off reached = dwarf_dieoffset(parent);
    Dwarf_Die die;
    for (int end = depth < MAX_DEPTH ? dwarf_child(parent, &die) : 1;
         !end && dwarf_dieoffset(&die) > reached; end = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        visit(context, &die, tag);
        reached = tag == DW_TAG_inlined_subroutine ? dwarf_dieoffset(&die)
                                                   : visit_tree(&die, visit, context, depth + 1);
    }
    return reached;
}

static void index_function(void *ranges, Dwarf_Die *die, int tag)
{
    if (tag == DW_TAG_subprogram)
        add_ranges(ranges, die, dwarf_dieoffset(die));
}

static void index_unit(struct job *job, struct pta_dwarf_unit *unit, Dwarf_Die *die)
{
    Dwarf_Lines *lines;
    size_t line_count;

    unit->is_indexed = true;
    visit_tree(die, index_function, &unit->functions, 0);
    finish_ranges(job, &unit->functions);
    unit->has_lines =
        pta_dwarf_charge(job->module, 0) && !dwarf_getsrclines(die, &lines, &line_count);
    if (unit->has_lines)
        pta_dwarf_charge(job->module, line_count * LINE_BYTES);
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    dwarf_formudata(dwarf_attr(die, name, &attribute), &number);
    return number;
}

static void set_place(struct job *job, const char *file, uint64_t line)
{
    struct pta_frame *frame = &job->frames[job->count - 1];
    frame->file = file ? pta_catalog_add_text(job->module->modules->catalog, file) : 0;
    frame->line = frame->file ? (uint32_t)line : 0;
}

static void add_inlined(struct job *job, Dwarf_Die *die, Dwarf_Files *files)
{
    const char *name = text_of(die, DW_AT_linkage_name);
    /* In C, a linkage name is an alias for the library's own use. */
    if (!name || !pta_is_mangled(name))
        name = text_of(die, DW_AT_name);
    if (!name || job->is_cut)
        return;
    set_place(job, dwarf_filesrc(files, number_of(die, DW_AT_call_file), NULL, NULL),
              number_of(die, DW_AT_call_line));
    job->is_cut = job->count == job->capacity;
    if (!job->is_cut)
        job->frames[job->count++] =
            (struct pta_frame){ .function = pta_module_function(job->module, name), .inlined = 1 };
}

static void descend(struct job *job, Dwarf_Die *function, Dwarf_Files *files)
{
    Dwarf_Die die;
    for (int end = dwarf_child(function, &die); !end;) {
        int tag = dwarf_tag(&die);
        if ((tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block) ||
            dwarf_haspc(&die, job->address) <= 0) {
            end = dwarf_siblingof(&die, &die);
            continue;
        }
        if (tag == DW_TAG_inlined_subroutine)
            add_inlined(job, &die, files);
        end = dwarf_child(&die, &die);
    }
}

static void find_frames(struct job *job)
{
    Dwarf_Die unit_die, function;
    Dwarf_Files *files = NULL;
    int number;

    index_units(job);
    const struct pta_dwarf_range *range = range_at(&job->dwarf->unit_ranges, job->address);
    struct pta_dwarf_unit *unit = range ? &job->dwarf->units.items[range->item] : NULL;
    if (!unit || !enter_unit(job, unit, &unit_die))
        return;
    if (!unit->is_indexed)
        index_unit(job, unit, &unit_die);
    if (unit->has_lines)
        dwarf_getsrcfiles(&unit_die, &files, NULL);
    range = range_at(&unit->functions, job->address);
    if (range && dwarf_offdie(job->dwarf->libdw, range->item, &function))
        descend(job, &function, files);
    Dwarf_Line *line = unit->has_lines ? dwarf_getsrc_die(&unit_die, job->address) : NULL;
    if (line && !job->is_cut && !dwarf_lineno(line, &number))
        set_place(job, dwarf_linesrc(line, NULL, NULL), (uint64_t)number);
}

size_t pta_dwarf_frames(struct pta_module *module, uint64_t address, struct pta_frame *frames,
                        size_t capacity)
{
    struct job job = {
        .module = module, .address = address, .frames = frames, .count = 1, .capacity = capacity
    };
    return run_guarded(find_frames, &job) ? job.count : 1;
}

static void check_inlined(void *context, Dwarf_Die *die, int tag)
{
    struct job *job = context;
    if (tag != DW_TAG_subprogram && tag != DW_TAG_inlined_subroutine)
        return;
    Dwarf_Word how = tag == DW_TAG_subprogram ? number_of(die, DW_AT_inline) : DW_INL_inlined;
    const char *name =
        how == DW_INL_inlined || how == DW_INL_declared_inlined ? text_of(die, DW_AT_name) : NULL;
    size_t length = strlen(job->name);
    job->found |= name && !strncmp(name, job->name, length) && strchr("<", name[length]);
}

static void find_inlined(struct job *job)
{
    Dwarf_Die die;
    index_units(job);
    pta_array_each (unit, &job->dwarf->units)
        if (!job->found && enter_unit(job, unit, &die))
            visit_tree(&die, check_inlined, job, 0);
}

bool pta_dwarf_has_inlined(struct pta_module *module, const char *name)
{
    struct job job = { .module = module, .name = name };
    return name[0] && run_guarded(find_inlined, &job) && job.found;
}
