#include "agent/attach/search.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "agent/attach/tripwire.h"
#include "agent/attach/waits.h"
#include "agent/capture/sysfs.h"
#include "decode/base/now.h"

#define PATIENCE (4 * PTA_SECOND)
/* A loop around malloc is outside it at about one look in 200, and a loaded machine allows few
 * looks a second. So the search goes on while a running thread has had fewer than this. */
#define AMPLE_LOOKS 10000
#define LOOKS_PER_TRIPWIRE 200 /* about what fits in the time that one waits */
#define UTMOST_PATIENCE (30 * PTA_SECOND)
#define ROUND (50 * PTA_MILLISECOND)
#define PAUSE_US 150
#define MISSES_PER_TRIPWIRE 4
#define MAX_CANDIDATES 64

/* Each round of the search admits the next rank. */
enum rank {
    RANK_FREE,       /* asleep where a stop costs nothing, or running */
    RANK_TIMED,      /* its time-out would start again */
    RANK_PARTICULAR, /* pinned, real-time or niced, which the agent's threads would inherit */
    RANK_STUCK,      /* in a sleep that nothing interrupts, so it may not stop for long */
    RANK_NEVER,
};

struct candidate {
    pid_t tid;
    bool is_particular, is_stuck;
    uint64_t not_before_ns;
};

struct search {
    const struct pta_task *first;
    const struct pta_target *target; /* both NULL if any place will do */
    struct pta_judge *judge;
    struct candidate candidates[MAX_CANDIDATES];
    size_t count, next_thread;
    unsigned round, misses;
    /* Of the looks that found a thread passing through, at another place than before. */
    unsigned near_misses;
    uint64_t near_miss_ns, near_miss_ip;
    const char *objection;
};

struct glance {
    bool is_asleep;
    long call;
    uint64_t arguments[6];
};

/* Doesn't disturb the thread. */
static struct glance glance_at(pid_t tid)
{
    char text[256], *end;
    pta_sysfs_text(pta_proc_path(tid, ".").text, "syscall", text, sizeof text);
    struct glance glance = { .call = strtol(text, &end, 10) };
    glance.is_asleep = end != text && glance.call >= 0;
    for (size_t i = 0; i < PTA_COUNT(glance.arguments); i++)
        glance.arguments[i] = strtoull(end, &end, 16);
    return glance;
}

static bool is_particular(pid_t tid, pid_t first)
{
    cpu_set_t own, usual;
    return (sched_getscheduler(tid) & ~SCHED_RESET_ON_FORK) != SCHED_OTHER ||
           getpriority(PRIO_PROCESS, (id_t)tid) > getpriority(PRIO_PROCESS, (id_t)first) ||
           (sched_getaffinity(tid, sizeof own, &own) == 0 &&
            sched_getaffinity(first, sizeof usual, &usual) == 0 && !CPU_EQUAL(&own, &usual));
}

static bool may_borrow(const struct pta_task *thread, const struct pta_task *first)
{
    bool is_ours =
        strncmp(thread->name, "ptagent", 7) == 0 && strcmp(thread->name, first->name) != 0;
    /* Only the first thread's filters and user have been checked. */
    return !is_ours && !pta_task_has_ended(thread) && !thread->tracer &&
           !thread->has_shadow_stack && thread->seccomp_mode == first->seccomp_mode &&
           thread->seccomp_filters == first->seccomp_filters && thread->uid == first->uid;
}

/* In a process with many threads, each round takes the next few. */
static void choose_candidates(struct search *search)
{
    const struct pta_task *first = search->first;
    pta_ids threads = { 0 };
    pta_list_threads(first->pid, &threads);
    search->count = 0;
    for (size_t i = 0; i < threads.count && search->count < MAX_CANDIDATES; i++) {
        pid_t tid = threads.items[search->next_thread++ % threads.count];
        struct pta_task thread;
        if (pta_task_read(tid, &thread, NULL) == 0 && may_borrow(&thread, first))
            search->candidates[search->count++] =
                (struct candidate){ .tid = tid,
                                    .is_particular = is_particular(tid, first->tid),
                                    .is_stuck = thread.state == 'D' };
    }
    pta_array_free(&threads);
}

static enum rank rank_of(struct search *search, const struct candidate *candidate,
                         const struct glance *glance)
{
    enum pta_stop_cost cost =
        glance->is_asleep ? pta_stop_cost(glance->call, glance->arguments) : PTA_COSTS_NOTHING;
    if (cost == PTA_COSTS_SHORT_COUNT) {
        search->objection = "blocked in a transfer that a stop would cut short";
        return RANK_NEVER;
    }
    if (search->count == 1)
        return RANK_FREE;
    if (candidate->is_stuck)
        return RANK_STUCK;
    if (candidate->is_particular)
        return RANK_PARTICULAR;
    return cost == PTA_COSTS_TIME_WAITED ? RANK_TIMED : RANK_FREE;
}

static bool keep_if_safe(struct search *search, struct pta_hold *hold, struct pta_verdict *verdict)
{
    if (!search->judge)
        return true;
    *verdict = pta_judge_thread(search->judge, hold);
    if (!verdict->objection && (!verdict->is_partial || search->round > 0) &&
        pta_target_is_current(search->target))
        return true;
    pta_hold_release(hold);
    search->objection = verdict->objection ? verdict->objection : search->objection;
    return false;
}

/* After a look that found a running thread in the wrong place. True with the thread held. */
static bool pursue(struct search *search, pid_t tid, struct pta_hold *hold,
                   struct pta_verdict *verdict)
{
    if (verdict->is_passing && hold->registers.rip != search->near_miss_ip) {
        search->near_misses++;
        search->near_miss_ns = pta_now_ns();
        search->near_miss_ip = hold->registers.rip;
    }
    if (!verdict->way_out || ++search->misses % MISSES_PER_TRIPWIRE != 0 ||
        !pta_tripwire_catch(hold, tid, verdict->way_out))
        return false;
    search->near_misses += LOOKS_PER_TRIPWIRE;
    return keep_if_safe(search, hold, verdict);
}

/* 1 with the thread held, 0 to look on, or an error. */
static int try_candidate(struct search *search, struct candidate *candidate, struct pta_hold *hold,
                         struct pta_verdict *verdict, struct pta_error *error)
{
    if (pta_now_ns() < candidate->not_before_ns)
        return 0;
    struct glance glance = glance_at(candidate->tid);
    if (rank_of(search, candidate, &glance) > pta_min(search->round, RANK_STUCK))
        return 0;
    int result = pta_hold_take(hold, candidate->tid, error);
    if (result < 0)
        return result == -EAGAIN ? 0 : result;
    if (keep_if_safe(search, hold, verdict))
        return 1;
    if (!glance.is_asleep)
        return pursue(search, candidate->tid, hold, verdict);
    candidate->not_before_ns = pta_now_ns() + ROUND / 4;
    return 0;
}

static int run_round(struct search *search, struct pta_hold *hold, struct pta_verdict *verdict,
                     struct pta_error *error)
{
    choose_candidates(search);
    for (uint64_t end = pta_now_ns() + ROUND; pta_now_ns() < end; usleep(PAUSE_US))
        for (size_t i = 0; i < search->count; i++) {
            int result = try_candidate(search, &search->candidates[i], hold, verdict, error);
            if (result != 0)
                return result;
        }
    struct pta_task live;
    if (search->target ? !pta_target_is_current(search->target)
                       : pta_find_live_thread(search->first->pid, &live, NULL) < 0)
        return pta_fail_changed(search->first->pid, error);
    if (search->judge)
        pta_judge_refresh(search->judge);
    return 0;
}

static bool has_hope(const struct search *search, uint64_t start_ns)
{
    uint64_t now = pta_now_ns();
    return now - start_ns < PATIENCE ||
           (now - start_ns < UTMOST_PATIENCE && search->near_misses < AMPLE_LOOKS &&
            now - search->near_miss_ns < PATIENCE / 2);
}

static int run_search(struct search *search, struct pta_hold *hold, struct pta_verdict *verdict,
                      struct pta_error *error)
{
    int result = 0;
    search->objection = "impossible to trace";
    pta_hold_prefer_short_turns();
    uint64_t start = pta_now_ns();
    for (; result == 0 && has_hope(search, start); search->round++)
        result = run_round(search, hold, verdict, error);
    if (result != 0)
        return result < 0 ? result : 0;
    return pta_fail(error, EBUSY, "try again, or start the program with `ptagent run`",
                    "process %d reached no safe point in %d s and was left as it was; the last "
                    "thread seen was %s",
                    search->first->pid, (int)((pta_now_ns() - start) / PTA_SECOND),
                    search->objection);
}

int pta_search_safe_point(const struct pta_target *target, struct pta_judge *judge,
                          struct pta_hold *hold, struct pta_verdict *verdict,
                          struct pta_error *error)
{
    return run_search(&(struct search){ .first = &target->task, .target = target, .judge = judge },
                      hold, verdict, error);
}

int pta_search_any_thread(const struct pta_task *task, struct pta_hold *hold,
                          struct pta_error *error)
{
    return run_search(&(struct search){ .first = task }, hold, &(struct pta_verdict){ 0 }, error);
}
