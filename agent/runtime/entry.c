#include <locale.h>
#include <unistd.h>

#include "agent/runtime/internal.h"
#include "agent/runtime/runtime.h"
#include "decode/base/util.h"

/* The part of PTAGENT_MEMORY that goes to stacks, the libraries' data and their saved image. */
#define FIXED_ALLOWANCE (2 * PTA_MIB)

struct pta_link *pta_runtime_link;

/* The host's libc made the thread, so ours has yet to point it at the character tables. */
static void enter_thread(void)
{
    uselocale(LC_GLOBAL_LOCALE);
}

static int run(struct pta_link *link, bool afresh)
{
    if (afresh) {
        pta_image_restore();
        int result = pta_malloc_open(link->settings.memory_bytes - FIXED_ALLOWANCE);
        if (result < 0)
            return result;
        pta_runtime_link = link;
        link->heap_usage = pta_malloc_usage;
        link->is_core_code = pta_image_has_code;
        link->core = NULL;
    }
    enter_thread();
    int result = pta_core_run(link);
    if (result < 0 || link->stop == PTA_STOP_FINAL) {
        pta_mappings_close();
        pta_malloc_close();
    }
    return result;
}

PTA_OVERRIDE const struct pta_runtime ptagent_runtime = {
    .link_size = sizeof(struct pta_link),
    .seal = pta_image_seal,
    .enter_thread = enter_thread,
    .run = run,
};
