#include "agent/doctor/workload.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/stub/attach.h"
#include "decode/base/now.h"

#if __has_attribute(noipa)
#define KNOWN __attribute__((noipa, visibility("default")))
#else
#define KNOWN __attribute__((noinline, visibility("default")))
#endif
/* After a call, keeps it from becoming a jump. */
#define STAY() __asm__ volatile("")
#define INLINE static inline __attribute__((always_inline))

#define SEQUENCE_ROUNDS 100
#define MAX_NOTES 4096

struct sequence {
    uint64_t random;
    size_t count;
    struct {
        const char *name;
        int depth;
    } notes[MAX_NOTES];
};

INLINE uint64_t next_random(uint64_t state)
{
    return state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
}

INLINE unsigned note(struct sequence *sequence, const char *name, int depth)
{
    sequence->notes[sequence->count].name = name;
    sequence->notes[sequence->count++].depth = depth;
    sequence->random = next_random(sequence->random);
    return (unsigned)(sequence->random >> 40);
}

KNOWN void pta_known_leaf(struct sequence *sequence, int depth)
{
    note(sequence, "leaf", depth);
}

KNOWN void pta_known_loop(struct sequence *sequence, int depth)
{
    for (unsigned left = note(sequence, "loop", depth) % 4; left; left--) {
        pta_known_leaf(sequence, depth + 1);
        STAY();
    }
}

KNOWN void pta_known_nest(struct sequence *sequence, int depth)
{
    if (note(sequence, "nest", depth) % 4 && depth < 8)
        pta_known_nest(sequence, depth + 1);
    else
        pta_known_loop(sequence, depth + 1);
    STAY();
}

KNOWN void pta_known_sequence(struct sequence *sequence)
{
    static void (*const volatile choices[])(
        struct sequence *, int) = { pta_known_leaf, pta_known_loop, pta_known_nest };
    note(sequence, "sequence", 0);
    for (int i = 0; i < SEQUENCE_ROUNDS; i++)
        choices[(sequence->random >> 50) % PTA_COUNT(choices)](sequence, 1);
    STAY();
}

INLINE uint64_t churn(uint64_t state, uint64_t steps)
{
    for (; steps; steps--) {
        state = next_random(state);
        state ^= state >> 29;
    }
    return state;
}

KNOWN uint64_t pta_known_light(uint64_t state, uint64_t steps)
{
    return churn(state, steps);
}

KNOWN uint64_t pta_known_heavy(uint64_t state, uint64_t steps)
{
    return churn(state, 3 * steps);
}

/* The turns differ in length, so that they can't keep step with the sampling. */
KNOWN void pta_known_spin(uint64_t wanted_ns)
{
    uint64_t start = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID), used = 0, steps = 0;
    for (uint64_t state = 1; used < wanted_ns;
         used = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) {
        uint64_t turn = 50000 + (state >> 48);
        state = pta_known_light(pta_known_heavy(state, turn), turn);
        steps += turn;
    }
    printf("%lu %lu", steps, used);
}

static void answer_calls(void)
{
    static struct sequence sequence;
    sequence.count = 0;
    pta_known_sequence(&sequence);
    for (size_t i = 0; i < sequence.count; i++)
        printf("%s%d ", sequence.notes[i].name, sequence.notes[i].depth);
}

/* An agent that steps aside tells only its log and this variable. */
static void answer_agent(void)
{
    const struct pta_agent_status *status = dlsym(RTLD_DEFAULT, "ptagent_status");
    if (!status)
        printf("libptagent.so was not preloaded\tsee the message above; LD_PRELOAD can't hold a "
               "path with a space or a colon");
    else if (status->state == PTA_AGENT_IDLE)
        printf("%s\t%s", status->error.cause[0] ? status->error.cause : "it gave up",
               status->error.remedy);
}

int pta_workload_run(void)
{
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (strncmp(line, "spin ", 5) == 0)
            pta_known_spin(strtoull(line + 5, NULL, 10));
        else if (strcmp(line, "agent\n") == 0)
            answer_agent();
        else
            answer_calls();
        putchar('\n');
    }
    return 0;
}
