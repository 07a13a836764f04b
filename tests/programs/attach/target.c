/* attach_target MODE [ARGUMENT [COMMAND]]: a program to attach to, which checks its own results.
 * Prints "ready", works until SIGTERM, and ends with "ok, N interrupted" or a complaint.
 * At SIGQUIT it frees all that it has, prints the bytes still allocated, and rests until the next.
 */
#include <alloca.h>
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "tests/programs/attach/heap.h"

#define WORKERS 4
#define BLOCKS 64

bool hold_registers(const volatile sig_atomic_t *done, bool has_avx512);

static volatile sig_atomic_t done, is_resting;
static _Atomic long signals_seen;
static long interruptions;
static const char *argument;
static char **command; /* the words after the argument */
static char alternate_stack[64 * 1024];

static void require(bool condition, const char *what)
{
    if (!condition)
        errx(1, "wrong: %s", what);
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

/* Notes an EINTR that no signal of ours explains. */
static bool succeeded(long result)
{
    require(result >= 0 || errno == EINTR, "a call failed");
    interruptions += result < 0 && !done;
    return result >= 0;
}

static void churn_memory(void)
{
    unsigned char *blocks[BLOCKS] = { 0 };
    for (uint32_t random = 1; !done; random = random * 1664525 + 1013904223) {
        unsigned char index = (random >> 8) % BLOCKS;
        require(!blocks[index] || *blocks[index] == index, "a block changed");
        free(blocks[index]);
        /* Mostly too large for the caches that need no lock. */
        blocks[index] = malloc(1 + (random >> 16));
        require(blocks[index], "malloc failed");
        *blocks[index] = index;
    }
    for (size_t i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

static void *work(void *unused)
{
    churn_memory();
    return unused;
}

/* It is often preempted inside malloc, and leaves more of a small machine to the agent. */
static void *work_meekly(void *unused)
{
    (void)!nice(8);
    return work(unused);
}

static void churn_on_threads(void)
{
    pthread_t threads[WORKERS];
    for (size_t i = 0; i < WORKERS; i++)
        require(pthread_create(&threads[i], NULL, i ? work_meekly : work, NULL) == 0, "no thread");
    say("started");
    churn_memory();
    for (size_t i = 0; i < WORKERS; i++)
        pthread_join(threads[i], NULL);
}

static void leave_main(void)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, work, NULL) == 0, "no thread");
    pthread_exit(NULL);
}

static void load_plugin(void)
{
#ifndef WITHOUT_DLOPEN
    while (!done) {
        void *plugin = dlopen(argument, RTLD_NOW);
        int (*count)(void) = plugin ? (int (*)(void))dlsym(plugin, "plugin_count") : NULL;
        require(count && count() == 1 && dlclose(plugin) == 0, "the plugin");
    }
#endif
}

static void keep_registers(void)
{
    errno = EDOM;
    require(hold_registers(&done, __builtin_cpu_supports("avx512f")), "a register changed");
    require(errno == EDOM, "errno changed");
}

static void echo(void)
{
    char bytes[256];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
    if (succeeded(size))
        require(size && write(STDOUT_FILENO, bytes, (size_t)size) == size, "no echo");
}

static void sleep_in_read(void)
{
    while (!done)
        echo();
}

static void sleep_in_epoll(void)
{
    int poller = epoll_create1(0);
    struct epoll_event event = { .events = EPOLLIN };
    epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event);
    while (!done)
        if (succeeded(epoll_wait(poller, &event, 1, -1)))
            echo();
    close(poller);
}

/* The argument is in milliseconds. */
static void sleep_in_nanosleep(void)
{
    uint64_t span = strtoull(argument, NULL, 10) * PTA_MILLISECOND;
    struct timespec pause = { (time_t)(span / PTA_SECOND), (long)(span % PTA_SECOND) };
    while (!done) {
        uint64_t start = pta_now_ns();
        if (succeeded(nanosleep(&pause, NULL)))
            require(pta_now_ns() - start >= span, "woke early");
    }
}

static void write_without_reader(void)
{
    static char bytes[1 << 20];
    int ends[2];
    require(pipe(ends) == 0 && write(ends[1], bytes, sizeof bytes) && done, "a short write");
}

/* The first datagram is there, and the call waits for the second. */
static void receive_half_a_batch(void)
{
    int ends[2];
    struct mmsghdr batch[2] = { 0 };
    require(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && write(ends[1], "", 1) == 1,
            "no socket");
    require(recvmmsg(ends[0], batch, PTA_COUNT(batch), 0, NULL) && done, "a short batch");
}

static void count_signals(void)
{
    while (!done)
        continue;
    printf("%ld signals\n", signals_seen);
}

static void spin(void)
{
    say("started");
    while (!done)
        continue;
}

static void spin_in_handler(void)
{
    signal(SIGUSR1, (sighandler_t)(void *)spin);
    raise(SIGUSR1);
}

/* With the argument "local", its stack lies on the thread's own. */
static void spin_in_coroutine(void)
{
    static char global[64 * 1024];
    char local[sizeof global];
    ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = (stack_t){ .ss_sp = *argument ? local : global, .ss_size = sizeof global };
    inside.uc_link = &outside;
    makecontext(&inside, spin, 0);
    swapcontext(&outside, &inside);
}

/* Enough for a signal handler, and little more. */
__attribute__((noinline)) static void grow_stack(void)
{
    volatile char *room = alloca(24 * PTA_KIB);
    room[0] = 0;
}

static void spin_at_stack_limit(void)
{
    volatile char *deep = alloca(256 * PTA_KIB);
    grow_stack();
    require(setrlimit(RLIMIT_STACK, &(struct rlimit){ 64 * PTA_KIB, 64 * PTA_KIB }) == 0,
            "no limit");
    spin();
    deep[0] = 0;
}

/* So that the tests also run without privilege under Yama. A child doesn't inherit this. */
static void admit_tracers(void)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

static void introduce_worker(void)
{
    admit_tracers();
    char line[16]; /* no stream, since a child of vfork or _Fork may take no lock */
    int size = snprintf(line, sizeof line, "%d\n", getpid());
    require(write(STDOUT_FILENO, line, (size_t)size) == size, "no output");
}

static void stall_until_signal(void)
{
    long seen = signals_seen;
    introduce_worker();
    while (signals_seen == seen)
        usleep(1000);
}

static bool stalls;

static void stall_if_asked(void)
{
    if (stalls)
        stall_until_signal();
}

/* Starts a worker for each line of input, which prints its ID. The line says how: "fork"; "stall",
 * which waits for SIGRTMIN in a fork handler that comes before an attached agent's; "clone", which
 * runs no handlers; or "vfork", which waits for SIGRTMIN and ends. */
static void fork_workers(void)
{
    pthread_atfork(NULL, NULL, stall_if_asked);
    for (char line[16]; !done && fgets(line, sizeof line, stdin);) {
        stalls = strcmp(line, "stall\n") == 0;
        if (strcmp(line, "vfork\n") == 0) {
            // NOLINTBEGIN(clang-analyzer-*,bugprone-*)
            if (vfork() == 0) {
                stall_until_signal();
                _exit(0);
            }
            // NOLINTEND(clang-analyzer-*,bugprone-*)
        } else if ((strcmp(line, "clone\n") == 0 ? _Fork() : fork()) == 0) {
            if (!stalls)
                introduce_worker();
            churn_memory();
            _exit(0);
        }
    }
}

static void change_root(void)
{
    require(getchar() == '\n' && chroot("/") == 0, "chroot failed");
    sleep_in_read();
}

static void *idle(void *unused)
{
    while (pause())
        continue;
    return unused;
}

static void start_idle_thread(void)
{
    pthread_t thread;
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    require(pthread_create(&thread, NULL, idle, NULL) == 0, "no thread");
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

/* Can't be stopped until its child, which has memory of its own and prints its ID, gets SIGRTMIN.
 * With an argument, it has a second thread that can. */
static void wait_as_in_vfork(void)
{
    if (*argument)
        start_idle_thread();
    if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0) == 0) {
        stall_until_signal();
        _exit(0);
    }
    sleep_in_read();
}

static void filter_call(unsigned number, unsigned action)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1),
        BPF_STMT(BPF_RET, action),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = { PTA_COUNT(code), code };
    unsigned long flags = action == SECCOMP_RET_USER_NOTIF ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) >= 0,
            "no filter");
}

/* The argument is kill-socket, kill-perf or deny-perf. */
static void add_filter(void)
{
    filter_call(strstr(argument, "perf") ? SYS_perf_event_open : SYS_socket,
                strstr(argument, "kill") ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM);
}

/* For each other thread, glibc calls getpid with their list locked. That waits here for a signal.
 */
static void stall_in_seteuid(void)
{
    start_idle_thread();
    filter_call(SYS_getpid, SECCOMP_RET_USER_NOTIF);
    require(seteuid(geteuid()) == 0, "seteuid failed");
}

static void run_under_filter(void)
{
    add_filter();
    execvp(command[0], command);
    err(1, "exec");
}

static void sleep_under_filter(void)
{
    add_filter();
    say("started");
    sleep_in_read();
}

static void on_signal(int number)
{
    if (number == SIGRTMIN)
        signals_seen++;
    if (number == SIGQUIT)
        is_resting = !is_resting;
    if (number == SIGTERM || (number == SIGQUIT && is_resting))
        done = true;
    /* The signal may have come between a look at `done` and a sleep. */
    if (done)
        alarm(1);
}

/* False if it is time to end. */
static bool rest(void)
{
    if (!is_resting)
        return false;
    printf("%zu\n", settle_heap());
    fflush(stdout);
    while (is_resting)
        usleep(1000);
    done = false;
    alarm(0);
    return true;
}

static void set_up_signals(sigset_t *mask)
{
    struct sigaction action = { .sa_handler = on_signal };
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGQUIT, &action, NULL);
    sigaction(SIGALRM, &action, NULL);
    sigaction(SIGRTMIN, &action, NULL);
    sigaltstack(&(stack_t){ .ss_sp = alternate_stack, .ss_size = sizeof alternate_stack }, NULL);
    sigaddset(mask, SIGUSR2);
    sigprocmask(SIG_SETMASK, mask, NULL);
}

static void check_signals(const sigset_t *mask)
{
    sigset_t now = { 0 };
    stack_t stack;
    sigprocmask(SIG_SETMASK, NULL, &now);
    sigaltstack(NULL, &stack);
    require(memcmp(&now, mask, sizeof now) == 0, "the signal mask changed");
    require(stack.ss_sp == alternate_stack && !stack.ss_flags, "the alternate stack changed");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        { "malloc", churn_memory },          { "threads", churn_on_threads },
        { "dlopen", load_plugin },           { "registers", keep_registers },
        { "read", sleep_in_read },           { "epoll", sleep_in_epoll },
        { "nanosleep", sleep_in_nanosleep }, { "signals", count_signals },
        { "handler", spin_in_handler },      { "coroutine", spin_in_coroutine },
        { "family", fork_workers },          { "seccomp", sleep_under_filter },
        { "write", write_without_reader },   { "no-main", leave_main },
        { "confine", run_under_filter },     { "batch", receive_half_a_batch },
        { "deep", spin_at_stack_limit },     { "seteuid", stall_in_seteuid },
        { "stuck", wait_as_in_vfork },       { "chroot", change_root },
    };
    size_t mode = 0;
    while (argc > 1 && mode < PTA_COUNT(modes) && strcmp(argv[1], modes[mode].name) != 0)
        mode++;
    require(argc > 1 && mode < PTA_COUNT(modes), "the mode");
    command = argv + (argc > 2 ? 3 : 2);
    argument = argc > 2 ? argv[2] : "";
    admit_tracers();
    sigset_t mask = { 0 };
    set_up_signals(&mask);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* huge pages would blur its size */
    do {
        say("ready");
        modes[mode].run();
    } while (rest());
    check_signals(&mask);
    printf("ok, %ld interrupted\n", interruptions);
    return 0;
}
