#include "decode/pt/code.h"

#include <string.h>

#define PAGE_SIZE 4096
#define CHUNK_SIZE (32 * PTA_KIB)
#define PLACE_GRAIN 64
#define MAX_THUNK_SIZE 32

static void lock(struct pta_code *code)
{
    if (code->lock)
        pthread_mutex_lock(code->lock);
}

static void unlock(struct pta_code *code)
{
    if (code->lock)
        pthread_mutex_unlock(code->lock);
}

/* Within an era code is only ever added, so its last moment shows the most. */
static uint64_t lookup_tsc(const struct pta_code *code)
{
    return code->era_end - (code->era_end != UINT64_MAX);
}

static void free_pages(struct pta_code *code)
{
    for (size_t i = 0; i < code->pages.capacity; i++)
        free((void *)code->pages.slots[i].value);
    pta_map_free(&code->pages);
}

void pta_code_free(struct pta_code *code)
{
    free_pages(code);
    pta_map_free(&code->blocks);
    pta_map_free(&code->places);
    memset(code->recent_places, 0, sizeof code->recent_places);
    code->last_place = NULL;
    pta_array_each (chunk, &code->chunks)
        free(*chunk);
    pta_array_free(&code->chunks);
}

void pta_code_trim(struct pta_code *code)
{
    size_t slots = code->blocks.capacity + code->places.capacity;
    size_t size = code->chunks.count * CHUNK_SIZE + slots * sizeof(struct pta_map_slot);
    if (code->chunks.count > 1 && size > code->limit / 4 * 3)
        pta_code_free(code);
}

void *pta_code_allocate(struct pta_code *code, size_t size)
{
    if (!code->chunks.count || code->chunk_used + size > CHUNK_SIZE) {
        char *chunk =
            pta_array_reserve(&code->chunks, code->chunks.count + 1) ? malloc(CHUNK_SIZE) : NULL;
        if (!chunk)
            return NULL;
        code->chunks.items[code->chunks.count++] = chunk;
        code->chunk_used = 0;
    }
    code->chunk_used += size;
    return code->chunks.items[code->chunks.count - 1] + code->chunk_used - size;
}

bool pta_code_seek(struct pta_code *code, uint64_t tsc)
{
    uint64_t era = code->era;
    lock(code);
    code->era = pta_space_era(code->space, tsc, &code->era_end);
    unlock(code);
    if (code->era != era)
        pta_code_free(code);
    return code->era != era;
}

static size_t read_space(struct pta_code *code, uint64_t address, uint8_t *to, size_t size)
{
    lock(code);
    size = pta_space_read(code->space, address, lookup_tsc(code), to, size);
    unlock(code);
    return size;
}

/* NULL unless all of the page is known. */
static const uint8_t *page_at(struct pta_code *code, uint64_t start)
{
    uint8_t *page = (uint8_t *)pta_map_get(&code->pages, start);
    if (page)
        return page;
    if (code->pages.count * PAGE_SIZE > code->limit / 4)
        free_pages(code);
    page = malloc(PAGE_SIZE);
    if (page && read_space(code, start, page, PAGE_SIZE) == PAGE_SIZE &&
        pta_map_put(&code->pages, start, (uintptr_t)page))
        return page;
    free(page);
    return NULL;
}

size_t pta_code_read(struct pta_code *code, uint64_t address, uint8_t *to, size_t size)
{
    size_t done = 0;
    while (done < size) {
        size_t offset = (address + done) % PAGE_SIZE;
        size_t part = pta_min(size - done, PAGE_SIZE - offset);
        const uint8_t *page = page_at(code, address + done - offset);
        if (page)
            memcpy(to + done, page + offset, part);
        else if (!(part = read_space(code, address + done, to + done, part)))
            break;
        done += part;
    }
    return done;
}

bool pta_code_exists(struct pta_code *code, uint64_t address)
{
    uint8_t byte;
    return pta_code_read(code, address, &byte, 1);
}

static bool has_bytes(struct pta_code *code, uint64_t address, const char *bytes, size_t size)
{
    uint8_t found[PTA_MAX_INSTRUCTION_SIZE];
    return pta_code_read(code, address, found, size) == size && memcmp(found, bytes, size) == 0;
}

bool pta_code_is_restorer(struct pta_code *code, uint64_t address)
{
    static const char sigreturn[] = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"; /* mov $15, %rax; syscall */
    return has_bytes(code, address, sigreturn, sizeof sigreturn - 1);
}

/* Finds retpolines in stripped files too. */
static bool is_thunk(struct pta_code *code, const struct pta_symbol *symbol)
{
    static const char trap[] = "\xf3\x90\x0f\xae\xe8"; /* pause; lfence */
    return symbol->end - symbol->start <= MAX_THUNK_SIZE &&
           has_bytes(code, symbol->start, "\xe8", 1) &&
           has_bytes(code, symbol->start + 5, trap, sizeof trap - 1);
}

/* Returns the place if it is known; otherwise NULL, and describes it. */
static const struct pta_place *look_up(struct pta_code *code, uint64_t address,
                                       struct pta_place *place)
{
    struct pta_symbol symbol;
    lock(code);
    pta_space_symbol(code->space, address, lookup_tsc(code), &symbol);
    const struct pta_place *known = (void *)pta_map_get(&code->places, symbol.start);
    if (known && known->end != symbol.end)
        known = NULL;
    const char *name =
        known ? NULL : pta_catalog_function_name(pta_space_catalog(code->space), symbol.function);
    unlock(code);
    if (known)
        return known;
    uint32_t row = pta_figures_row(code->figures, symbol.function);
    *place = (struct pta_place){
        .start = symbol.start,
        .end = symbol.end,
        .entry = symbol.entry,
        .row = row,
        .hidden = symbol.role == PTA_ROLE_PLT || symbol.role == PTA_ROLE_RESOLVER ||
                  symbol.role == PTA_ROLE_THUNK || is_thunk(code, &symbol),
        .vague = !symbol.entry,
        .saves_context = strstr(name, "setjmp"),
    };
    return NULL;
}

static const struct pta_place *find_place(struct pta_code *code, uint64_t address,
                                          struct pta_place *spare)
{
    const struct pta_place **recent =
        &code->recent_places[address / PLACE_GRAIN % PTA_RECENT_PLACES];
    if (*recent && pta_place_holds(*recent, address))
        return *recent;
    const struct pta_place *known = look_up(code, address, spare);
    if (known)
        return *recent = known;
    struct pta_place *kept = NULL;
    if (spare->row != PTA_ROW_UNKNOWN && pta_code_exists(code, address))
        kept = pta_code_allocate(code, sizeof *kept);
    if (!kept || !pta_map_put(&code->places, spare->start, (uintptr_t)kept))
        return NULL;
    *kept = *spare;
    return *recent = kept;
}

const struct pta_place *pta_code_known_place(struct pta_code *code, uint64_t address)
{
    struct pta_place spare;
    return find_place(code, address, &spare);
}

struct pta_place pta_code_place(struct pta_code *code, uint64_t address)
{
    struct pta_place spare;
    const struct pta_place *known = find_place(code, address, &spare);
    return known ? *known : spare;
}

static enum pta_move_kind kind_of_jump(const struct pta_place *from, const struct pta_move *move,
                                       bool direct)
{
    const struct pta_place *to = &move->place;
    if (to->hidden)
        return PTA_MOVE_NONE;
    if (!from->hidden &&
        (pta_place_holds(from, move->address) || (to->entry && to->entry == from->entry)))
        return PTA_MOVE_NONE;
    if (move->address == to->entry)
        return PTA_MOVE_TAIL;
    /* Hand-written functions share code by direct jumps; the call stays the first one's. */
    return direct && !from->hidden ? PTA_MOVE_NONE : PTA_MOVE_LAND;
}

static uint8_t flags_of_call(const struct pta_place *from, const struct pta_move *move, bool direct)
{
    bool local = direct && pta_place_holds(from, move->address) &&
                 move->address != move->place.entry && (from->hidden || !from->vague);
    if (local)
        return PTA_CALL_HIDDEN | PTA_CALL_LOCAL;
    return move->place.hidden ? PTA_CALL_HIDDEN : 0;
}

void pta_move_between(const struct pta_place *source, const struct pta_place *target,
                      enum pta_branch branch, uint64_t next, uint64_t to, struct pta_move *move)
{
    bool direct = branch <= PTA_BRANCH_CONDITIONAL;
    *move = (struct pta_move){ .address = to, .return_address = next, .place = *target };
    if (direct && to == next) /* not taken, or a call that only reads the IP */
        return;
    if (branch == PTA_BRANCH_CALL || branch == PTA_BRANCH_INDIRECT_CALL) {
        move->kind = PTA_MOVE_CALL;
        move->flags = flags_of_call(source, move, direct);
    } else {
        move->kind = (uint8_t)kind_of_jump(source, move, direct);
    }
}

void pta_code_move(struct pta_code *code, enum pta_branch branch, uint64_t from, uint64_t next,
                   uint64_t to, struct pta_move *move)
{
    move->kind = PTA_MOVE_NONE;
    if (branch <= PTA_BRANCH_CONDITIONAL && to == next)
        return;
    struct pta_place target = pta_code_place(code, to);
    if (branch == PTA_BRANCH_RETURN) {
        *move = (struct pta_move){ .kind = PTA_MOVE_RETURN,
                                   .flags = pta_code_is_restorer(code, to) ? PTA_CALL_SIGNAL : 0,
                                   .address = to,
                                   .place = target };
        return;
    }
    struct pta_place source = pta_code_place(code, from);
    pta_move_between(&source, &target, branch, next, to, move);
}
