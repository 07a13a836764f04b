#include "exporters/prometheus/ranking.h"

#include <stdio.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "exporters/base/text.h"

/* A key may sit in any of this many neighbouring rows. */
#define WAYS 16

/* Rows that hold counts from an earlier place are the last to be reused. */
static bool is_cheaper(const struct pta_ranking_row *a, const struct pta_ranking_row *b)
{
    return !a->values[0] != !b->values[0] ? !a->values[0] : a->heat < b->heat;
}

static struct pta_ranking_row *row_of(struct pta_ranking *ranking, uint64_t key)
{
    struct pta_ranking_row *spare = NULL;
    for (unsigned way = 0; way < WAYS; way++) {
        struct pta_ranking_row *row = &ranking->rows[(key >> 1 ^ way) % PTA_RANKING_ROWS];
        if (row->key == key)
            return row;
        if (!row->place && (!spare || is_cheaper(row, spare)))
            spare = row;
    }
    if (spare)
        *spare = (struct pta_ranking_row){ .key = key };
    return spare;
}

static uint32_t coldest_place(const struct pta_ranking *ranking)
{
    uint32_t coldest = 0;
    for (uint32_t i = 1; i < ranking->place_count; i++)
        if (ranking->rows[ranking->places[i].row].heat <
            ranking->rows[ranking->places[coldest].row].heat)
            coldest = i;
    return coldest;
}

static void write_labels(struct pta_ranking_place *place, const char *function, const char *module,
                         uint64_t key)
{
    char name[256], file[80], mark[16] = "";
    bool whole = pta_copy_text(name, sizeof name, function, PTA_TEXT_LABEL);
    whole &= pta_copy_text(file, sizeof file, module, PTA_TEXT_LABEL);
    /* Different names must not become one series by being cut or cleaned. */
    if (!whole || strstr(name, "\xef\xbf\xbd") || strstr(file, "\xef\xbf\xbd") ||
        (!*file && strcmp(name, "other") == 0))
        snprintf(mark, sizeof mark, "#%08x", (unsigned)(key >> 32));
    snprintf(place->labels, sizeof place->labels, "function=\"%s%s\",module=\"%s\"", name, mark,
             file);
}

uint64_t *pta_ranking_values(struct pta_ranking *ranking, uint32_t places, const char *function,
                             const char *module, uint64_t heat)
{
    uint64_t key = XXH64(function, strlen(function), XXH64(module, strlen(module), 0)) | 1;
    struct pta_ranking_row *row = row_of(ranking, key);
    if (!row)
        return ranking->other;
    row->heat += heat;
    if (row->place)
        return row->values;

    uint32_t place = ranking->place_count;
    if (place >= places) {
        place = coldest_place(ranking);
        struct pta_ranking_row *coldest = &ranking->rows[ranking->places[place].row];
        /* The margins keep equals, and single stray samples, from trading places all the time. */
        if (row->heat / 2 <= coldest->heat || row->heat <= ranking->hottest / 64)
            return ranking->other;
        coldest->place = 0;
    }
    write_labels(&ranking->places[place], function, module, key);
    ranking->places[place].row = (uint32_t)(row - ranking->rows);
    ranking->place_count += place == ranking->place_count;
    row->place = place + 1;
    return row->values;
}

void pta_ranking_cool(struct pta_ranking *ranking)
{
    ranking->hottest = 0;
    for (struct pta_ranking_row *row = ranking->rows; row < ranking->rows + PTA_RANKING_ROWS; row++)
        if (row->heat) {
            row->heat -= row->heat / 32 + 1;
            if (row->heat > ranking->hottest)
                ranking->hottest = row->heat;
        }
}

void pta_ranking_repair(struct pta_ranking *ranking)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < ranking->place_count && i < PTA_RANKING_PLACES; i++) {
        struct pta_ranking_place place = ranking->places[i];
        size_t length = strnlen(place.labels, sizeof place.labels);
        if (place.row < PTA_RANKING_ROWS && ranking->rows[place.row].place == i + 1 && length &&
            length < sizeof place.labels && place.labels[length - 1] == '"')
            ranking->places[kept++] = place;
    }
    ranking->place_count = kept;
    for (uint32_t i = 0; i < PTA_RANKING_ROWS; i++)
        if (ranking->rows[i].place)
            ranking->rows[i].place = 0;
    for (uint32_t i = 0; i < kept; i++)
        ranking->rows[ranking->places[i].row].place = i + 1;
}
