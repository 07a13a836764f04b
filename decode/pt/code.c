#include "decode/pt/code.h"

#include <string.h>

#define PAGE_SIZE 4096
#define PLACE_GRAIN 32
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
    memset(code->places, 0, sizeof code->places);
    code->last_place = (struct pta_place){ 0 };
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

static struct pta_place look_up(struct pta_code *code, uint64_t address)
{
    struct pta_symbol symbol;
    lock(code);
    pta_space_symbol(code->space, address, lookup_tsc(code), &symbol);
    const char *name = pta_catalog_function_name(pta_space_catalog(code->space), symbol.function);
    unlock(code);
    uint32_t row = pta_figures_row(code->figures, symbol.function);
    code->figures->rows[row].saves_context = strstr(name, "setjmp");
    return (struct pta_place){
        .start = symbol.start,
        .end = symbol.end,
        .entry = symbol.entry,
        .row = row,
        .hidden = symbol.role == PTA_ROLE_PLT || symbol.role == PTA_ROLE_RESOLVER ||
                  symbol.role == PTA_ROLE_THUNK || is_thunk(code, &symbol),
        .vague = !symbol.entry,
    };
}

static bool holds(const struct pta_place *place, uint64_t address)
{
    return address - place->start < place->end - place->start;
}

struct pta_place pta_code_place(struct pta_code *code, uint64_t address)
{
    struct pta_place *known = &code->places[address / PLACE_GRAIN % PTA_KNOWN_PLACES];
    if (holds(known, address))
        return *known;
    struct pta_place place =
        holds(&code->last_place, address) ? code->last_place : look_up(code, address);
    if (place.row != PTA_ROW_UNKNOWN && pta_code_exists(code, address))
        *known = code->last_place = place;
    return place;
}

static enum pta_move_kind kind_of_jump(const struct pta_place *from, const struct pta_move *move,
                                       bool direct)
{
    const struct pta_place *to = &move->place;
    if (to->hidden)
        return PTA_MOVE_NONE;
    if (!from->hidden && (holds(from, move->address) || (to->entry && to->entry == from->entry)))
        return PTA_MOVE_NONE;
    if (move->address == to->entry)
        return PTA_MOVE_TAIL;
    /* Hand-written functions share code by direct jumps; the call stays the first one's. */
    return direct && !from->hidden ? PTA_MOVE_NONE : PTA_MOVE_LAND;
}

static uint8_t flags_of_call(const struct pta_place *from, const struct pta_move *move, bool direct)
{
    bool local = direct && holds(from, move->address) && move->address != move->place.entry &&
                 (from->hidden || !from->vague);
    if (local)
        return PTA_CALL_HIDDEN | PTA_CALL_LOCAL;
    return move->place.hidden ? PTA_CALL_HIDDEN : 0;
}

void pta_code_move(struct pta_code *code, enum pta_branch branch, uint64_t from, uint64_t next,
                   uint64_t to, struct pta_move *move)
{
    bool direct = branch <= PTA_BRANCH_CONDITIONAL;
    struct pta_place source = pta_code_place(code, from);
    *move = (struct pta_move){ .address = to, .return_address = next };
    move->place = pta_code_place(code, to);
    if (branch == PTA_BRANCH_RETURN) {
        move->kind = PTA_MOVE_RETURN;
        move->flags = pta_code_is_restorer(code, to) ? PTA_CALL_SIGNAL : 0;
    } else if (branch != PTA_BRANCH_CALL && branch != PTA_BRANCH_INDIRECT_CALL) {
        move->kind = (uint8_t)kind_of_jump(&source, move, direct);
    } else if (!direct || to != next) { /* a call of the next instruction only reads the IP */
        move->kind = PTA_MOVE_CALL;
        move->flags = flags_of_call(&source, move, direct);
    }
}
