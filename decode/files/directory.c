#include "decode/files/directory.h"

#define DIGIT_BITS 4
#define FANOUT (1U << DIGIT_BITS)
#define LEVELS (32 / DIGIT_BITS)

struct node {
    void *below[FANOUT];
};

static unsigned digit(uint32_t number, int level)
{
    return (number >> (level - 1) * DIGIT_BITS) % FANOUT;
}

void *pta_directory_get(const struct pta_directory *directory, uint32_t number)
{
    void *at = directory->root;
    for (int level = LEVELS; at && level > 0; level--)
        at = ((struct node *)at)->below[digit(number, level)];
    return at;
}

bool pta_directory_put(struct pta_directory *directory, struct pta_spill *spill, uint32_t number,
                       void *thing)
{
    void **place = &directory->root;
    for (int level = LEVELS; level > 0; level--) {
        if (!*place && !(*place = pta_spill_new(spill, sizeof(struct node))))
            return false;
        place = &((struct node *)*place)->below[digit(number, level)];
    }
    *place = thing;
    return true;
}

static void free_node(struct pta_spill *spill, struct node *node, int level)
{
    if (!node)
        return;
    for (unsigned i = 0; level > 1 && i < FANOUT; i++)
        free_node(spill, node->below[i], level - 1);
    pta_spill_release(spill, node, sizeof *node);
}

void pta_directory_free(struct pta_directory *directory, struct pta_spill *spill)
{
    free_node(spill, directory->root, LEVELS);
    directory->root = NULL;
}
