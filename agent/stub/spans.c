/* The agent's side of ptagent/spans.h. Host threads; takes no lock and keeps errno. */
#include <string.h>

#include "agent/core/bell.h"
#include "agent/stub/stub.h"
#include "decode/base/now.h"

/* Letters this close together couldn't all become captures, and each wakes the agent. */
#define SHORTEST_INTERVAL_NS (2 * PTA_MILLISECOND)

static void post(enum pta_trigger_kind kind, const char *label, uint64_t duration_ns)
{
    static _Atomic uint64_t posted_ns, posted_duration_ns;
    uint64_t tsc = pta_now_tsc(), now = pta_now_ns();
    if ((now - posted_ns < SHORTEST_INTERVAL_NS && duration_ns <= 2 * posted_duration_ns) ||
        !pta_life_is_on())
        return;
    posted_ns = now;
    posted_duration_ns = duration_ns;
    struct pta_mailbox *mailbox = &pta_stub_link.mailbox;
    for (struct pta_letter *letter = mailbox->slots;
         letter < mailbox->slots + PTA_COUNT(mailbox->slots); letter++) {
        if (!atomic_compare_exchange_strong(&letter->state, &(int){ PTA_LETTER_FREE },
                                            PTA_LETTER_FILLING))
            continue;
        letter->trigger = (struct pta_trigger){
            .kind = kind, .tid = gettid(), .end_tsc = tsc, .duration_ns = duration_ns
        };
        if (label)
            memcpy(letter->trigger.label, label, strnlen(label, PTA_LABEL_SIZE - 1));
        letter->state = PTA_LETTER_FULL;
        pta_bell_ring(&pta_stub_link.bell);
        return;
    }
}

PTA_EXPORT uint64_t ptagent_span_begin_1(void)
{
    if (!pta_stub_link.mailbox.has_spans) {
        pta_stub_link.mailbox.has_spans = true;
        pta_bell_ring(&pta_stub_link.bell);
    }
    return pta_now_ns();
}

PTA_EXPORT void ptagent_span_end_1(uint64_t began_ns, const char *label, uint64_t threshold_ns)
{
    uint64_t duration = pta_now_ns() - began_ns;
    if (duration >= threshold_ns)
        post(PTA_TRIGGER_SPAN, label, duration);
}

PTA_EXPORT void ptagent_capture_1(const char *label)
{
    post(PTA_TRIGGER_REQUEST, label, 0);
}
