/* The agent's life in one process. Its first thread exists from start to pause; a resume makes a
 * new one. Host threads take `lock` to start or stop it, except at exit. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "agent/core/bell.h"
#include "agent/stub/stub.h"
#include "agent/timer/trap.h"
#include "decode/base/now.h"

#define FIRST_WAIT (20 * PTA_MILLISECOND)
#define HANDOVER_PATIENCE (200 * PTA_MILLISECOND)
#define LOADER_PATIENCE PTA_SECOND
#define PATIENCE (20 * PTA_SECOND)
/* Besides twice the heap: libraries, stacks, rings, and an arena of the host's malloc. */
#define OTHER_ADDRESS_SPACE (128 * PTA_MIB)

enum phase {
    CREATED, /* still shares the host's descriptors */
    WAITING,
    WORKING,
    RECORDING,
    ENDED,
};

static void note_recording(void);

struct pta_link pta_stub_link = {
    .start_thread = pta_threads_start,
    .join_thread = pta_threads_join,
    .complain = pta_say_error,
    .say = pta_say,
    .recording = note_recording,
    .may_call = pta_sandbox_may_call,
};
struct pta_agent_status ptagent_status = {
    .listen = &pta_stub_link.settings.listen,
    .port = &pta_stub_link.birth.port,
};
struct pta_agent_owner ptagent_owner;

static struct pta_link *const shared = &pta_stub_link;

static struct life {
    _Atomic bool is_on, at_once;
    _Atomic enum phase phase;
    _Atomic uint32_t phase_bell;
    _Atomic bool has_run; /* so there is a core to carry on with */
    bool has_read_files;  /* and nothing was recorded since */
    bool is_detaching;    /* so a thread that starts has only to free what the last one kept */
    pthread_mutex_t lock;
    int pauses;
    struct pta_error farewell;
} life = { .phase = ENDED };

static void enter_phase(enum phase phase)
{
    life.phase = phase;
    pta_bell_ring(&life.phase_bell);
}

static bool await_phase(enum phase phase, uint64_t patience)
{
    uint64_t deadline = pta_now_ns() + patience;
    for (uint32_t seen; seen = life.phase_bell, life.phase < phase && pta_now_ns() < deadline;)
        pta_bell_wait(&life.phase_bell, seen, deadline);
    return life.phase >= phase;
}

static void note_recording(void)
{
    ptagent_status.state = PTA_AGENT_RECORDING;
    enter_phase(RECORDING);
}

/* Whatever the host closes or replaces is then not ours, and nothing that we open is its. */
static int leave_host_descriptors(struct pta_error *error)
{
    if (close_range(0, ~0U, CLOSE_RANGE_UNSHARE) == 0)
        return 0;
    return pta_fail(error, errno, "run on Linux 5.10 or later, and allow close_range",
                    "the agent could not get descriptors of its own: %s", pta_errno_text(errno));
}

/* So that a library's message to stderr can't land in a socket. */
static int reserve_standard_descriptors(struct pta_error *error)
{
    for (int i = 0; i <= STDERR_FILENO; i++)
        if (open("/", O_PATH) < 0)
            return pta_fail(error, errno, "raise ulimit -n", "the agent could not open a file: %s",
                            pta_errno_text(errno));
    return 0;
}

/* Under a tight limit, what the agent reserves would be missed by the host. */
static int check_address_space(struct pta_error *error)
{
    struct rlimit limit;
    uint64_t needed = 4 * (2 * shared->settings.memory_bytes + OTHER_ADDRESS_SPACE);
    if (life.has_run || getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= needed)
        return 0;
    pta_fail(error, ENOMEM, NULL, "the agent would take over a quarter of the address space");
    return pta_remedy(error, "raise ulimit -v to %lu, or lower PTAGENT_MEMORY", needed / PTA_KIB);
}

static void leave_real_time(void)
{
    int policy = sched_getscheduler(0);
    if ((policy == SCHED_FIFO || policy == SCHED_RR) &&
        pta_sandbox_may_call(SYS_sched_setscheduler))
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
}

static void wait_for_bell(uint64_t duration, bool may_hurry)
{
    uint64_t deadline = pta_now_ns() + duration;
    for (uint32_t seen; seen = shared->bell, pta_now_ns() < deadline;) {
        if (may_hurry && (shared->stop != PTA_RUN || life.at_once))
            return;
        pta_bell_wait(&shared->bell, seen, deadline);
    }
}

static bool has_work(void)
{
    switch (atomic_load(&shared->stop)) {
    case PTA_RUN:
        return true;
    case PTA_STOP_PAUSE:
        return false;
    case PTA_STOP_PAUSE_FILES:
        return !life.has_read_files;
    default:
        return life.has_run;
    }
}

static int prepare(struct pta_error *error)
{
    int result;
    if ((result = reserve_standard_descriptors(error)) < 0 ||
        (result = pta_sandbox_examine(error)) < 0 || (result = check_address_space(error)) < 0)
        return result;
    leave_real_time();
    while ((result = pta_load(error)) == -EAGAIN && has_work())
        wait_for_bell(PTA_MILLISECOND, false);
    if (result == -ELIBACC || result == -ELIBBAD)
        pta_say_error(error);
    return result == -EAGAIN ? 0 : result;
}

static int work(struct pta_error *error)
{
    int result = has_work() ? prepare(error) : 0;
    if (result < 0 || !pta_stub_runtime || !has_work())
        return result;
    bool afresh = !atomic_exchange(&life.has_run, true);
    result = pta_stub_runtime->run(shared, afresh);
    life.has_read_files = shared->stop == PTA_STOP_PAUSE_FILES;
    return result;
}

static void *live(void *unused)
{
    (void)unused;
    struct pta_error error = { 0 };
    int result = leave_host_descriptors(&error);
    if (result == 0) {
        enter_phase(WAITING);
        wait_for_bell(FIRST_WAIT, true);
        life.phase = WORKING; /* before `stop` is read: see pta_life_exit */
        result = work(&error);
        const struct pta_error *why = result < 0 ? &error : &life.farewell;
        if (why->cause[0])
            pta_say_in_log(why);
    } else {
        ptagent_status.error = error;
    }
    bool is_over = result < 0 || shared->stop == PTA_STOP_FINAL;
    if (is_over)
        life.is_on = false;
    enter_phase(ENDED);
    if (is_over)
        ptagent_status.state = PTA_AGENT_IDLE;
    return NULL;
}

static int start_thread(bool at_once)
{
    shared->stop = life.is_detaching ? PTA_STOP_FINAL : PTA_RUN;
    shared->flushed = shared->flush;
    shared->resuming_tid = gettid();
    life.at_once = at_once;
    life.phase = CREATED;
    int result = pta_threads_start_first(live);
    if (result < 0)
        life.phase = ENDED;
    /* Until then the thread could hold a pipe or a port open that the host has closed. */
    await_phase(WAITING, PATIENCE);
    return result;
}

static void ask_to_stop(enum pta_stop reason)
{
    int current = shared->stop;
    while (current < (int)reason && !atomic_compare_exchange_weak(&shared->stop, &current, reason))
        continue;
}

/* The caller may be a plugin's constructor, which holds the lock that loading waits for. */
static bool await_unless_locked_out(enum phase phase)
{
    return await_phase(phase, LOADER_PATIENCE) ||
           (!pta_load_awaits_lock() && await_phase(phase, PATIENCE));
}

static void stop_thread(enum pta_stop reason)
{
    ask_to_stop(reason);
    pta_bell_ring(&shared->bell);
    if (await_unless_locked_out(ENDED)) {
        pta_threads_await_gone(atomic_exchange(&shared->agent_tids[0], 0));
        return;
    }
    if (!life.farewell.cause[0])
        pta_fail(&life.farewell, EBUSY, NULL,
                 "the agent could not stop in time for a change of rights");
    life.is_on = false;
    ask_to_stop(PTA_STOP_FINAL);
}

struct host_state {
    sigset_t signals;
    int cancellation, error;
};

/* A signal handler may call setuid too, so none may run while the lock is held. */
static void lock(struct host_state *state)
{
    state->error = errno;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &state->signals);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state->cancellation);
    pthread_mutex_lock(&life.lock);
}

static void unlock(const struct host_state *state)
{
    pthread_mutex_unlock(&life.lock);
    pthread_setcancelstate(state->cancellation, NULL);
    pthread_sigmask(SIG_SETMASK, &state->signals, NULL);
    errno = state->error;
}

static int begin(bool at_once)
{
    ptagent_owner.pid = getpid();
    life.has_run = life.has_read_files = life.is_detaching = false;
    life.farewell.cause[0] = '\0';
    life.is_on = true;
    shared->trap = pta_trap();
    ptagent_status.state = PTA_AGENT_STARTING;
    int result = start_thread(at_once);
    if (result < 0) {
        life.is_on = false;
        ptagent_status.state = PTA_AGENT_IDLE;
    }
    return result;
}

int pta_life_begin(bool at_once)
{
    struct host_state state;
    lock(&state);
    shared->cpu_at_start_ns = pta_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    int result = begin(at_once);
    unlock(&state);
    return result;
}

void pta_life_begin_in_child(void)
{
    struct host_state state;
    lock(&state);
    begin(false);
    unlock(&state);
}

bool pta_life_is_on(void)
{
    if (!life.is_on || ptagent_owner.pid != getpid())
        return false;
    /* A container's first process may clone another that is first in a namespace of its own. */
    pid_t tid = shared->agent_tids[0];
    int saved = errno;
    bool is_same_process = ptagent_owner.pid != 1 || !tid || pta_clock_ns(pta_thread_clock(tid));
    errno = saved;
    return is_same_process;
}

void pta_life_await(void)
{
    life.at_once = true;
    pta_bell_ring(&shared->bell);
    int saved = errno;
    if (await_unless_locked_out(RECORDING) && life.phase == ENDED)
        pta_threads_await_gone(shared->agent_tids[0]);
    errno = saved;
}

void pta_life_pause(enum pta_stop reason)
{
    struct host_state state;
    lock(&state);
    if (life.pauses++ == 0)
        stop_thread(reason);
    unlock(&state);
}

void pta_life_resume(void)
{
    struct host_state state;
    lock(&state);
    bool restarts = --life.pauses == 0 && life.is_on && life.phase == ENDED;
    int result = restarts ? start_thread(false) : 0;
    if (result < 0) {
        struct pta_error why;
        pta_fail(&why, -result, "raise the limit on threads (ulimit -u)",
                 "the agent could not start again after a change of rights: %s",
                 pta_errno_text(-result));
        pta_say_in_log(&why);
    }
    /* Without /proc, the only threads that the agent can find are those that start after it. */
    bool is_blind = restarts && access("/proc/self/task", F_OK) != 0;
    unlock(&state);
    if (is_blind)
        pta_life_await();
}

void pta_life_step_aside(const struct pta_error *why)
{
    struct host_state state;
    lock(&state);
    life.farewell = *why;
    life.is_on = false;
    stop_thread(PTA_STOP_FINAL);
    unlock(&state);
}

static uint64_t handover_patience(void)
{
    return shared->settings.output[0] ? PATIENCE : HANDOVER_PATIENCE;
}

void pta_life_flush(void)
{
    /* An agent that has not met an earlier request is stuck, and a search of PATH asks often. */
    uint32_t last = shared->flushed;
    if (life.phase != RECORDING || !pta_life_is_on() ||
        !atomic_compare_exchange_strong(&shared->flush, &(uint32_t){ last }, last + 1))
        return;
    pta_bell_ring(&shared->bell);
    uint64_t deadline = pta_now_ns() + handover_patience();
    while (shared->flushed == last && life.phase == RECORDING && pta_now_ns() < deadline)
        pta_bell_wait(&shared->flushed, last, pta_min(deadline, pta_now_ns() + HANDOVER_PATIENCE));
}

void pta_life_exit(void)
{
    if (!pta_life_is_on() || pta_threads_is_own(gettid()))
        return;
    life.is_on = false;
    ask_to_stop(PTA_STOP_EXIT);
    if (life.phase <= WAITING && !life.has_run)
        return; /* it will see `stop` before it does anything */
    int saved = errno;
    pta_bell_ring(&shared->bell);
    await_phase(ENDED, handover_patience());
    errno = saved;
}

void pta_life_detach(void)
{
    struct host_state state;
    lock(&state);
    atomic_compare_exchange_strong(&ptagent_status.state, &(int){ PTA_AGENT_RECORDING },
                                   PTA_AGENT_STOPPING);
    life.is_detaching = true;
    ask_to_stop(PTA_STOP_FINAL);
    pta_bell_ring(&shared->bell);
    /* After a pause, the limit on threads may have kept it from starting again. */
    if (life.phase == ENDED && life.is_on && !life.pauses)
        start_thread(true);
    unlock(&state);
}

bool pta_life_reset(void)
{
    bool was_on = life.is_on;
    life = (struct life){ .phase = ENDED };
    ptagent_status.state = PTA_AGENT_STARTING;
    ptagent_owner.pid = getpid();
    ptagent_status.error = (struct pta_error){ 0 };
    shared->announce = false;
    memset(shared->mailbox.slots, 0, sizeof shared->mailbox.slots);
    shared->cpu_at_start_ns = 0;
    for (size_t i = 0; i < PTA_COUNT(pta_stub_link.agent_tids); i++)
        shared->agent_tids[i] = 0;
    pta_trap()->slots = NULL;
    pta_trap()->handlers_running = 0;
    return pta_load_reset() && was_on;
}
