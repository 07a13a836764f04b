#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <ucontext.h>

#include "tests/programs/host/cases.h"

#define A_WHILE ((uint64_t)rounds(60) * PTA_MILLISECOND)
#define HIDDEN_SIGNAL 33

static volatile sig_atomic_t received[NSIG];

static void count(int number)
{
    received[number]++;
}

static sigset_t block_everything(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    return all;
}

CASE(reads_its_signals)
{
    work_before();
    sigset_t all = block_everything();
    int file = signalfd(-1, &all, 0);
    for (int i = 0; i < rounds(100); i++) {
        burn(PTA_MILLISECOND / 2);
        struct signalfd_siginfo signal;
        kill(getpid(), SIGTERM);
        CHECK(read(file, &signal, sizeof signal) == sizeof signal && signal.ssi_signo == SIGTERM);
        kill(getpid(), SIGTERM);
        CHECK(sigwaitinfo(&all, NULL) == SIGTERM);
    }
}

CASE(is_hung_up_on)
{
    work_before();
    meet("hang_up");
}

CASE(waits)
{
    work_before();
    int epoll = epoll_create1(0);
    struct epoll_event event;
    for (int i = 0; i < rounds(100); i++) {
        errno = EDOM;
        burn(PTA_MILLISECOND);
        CHECK(errno == EDOM);
        CHECK(poll(NULL, 0, 1) == 0 && epoll_wait(epoll, &event, 1, 1) == 0);
        CHECK(nanosleep(&(struct timespec){ 0, 100000 }, NULL) == 0);
    }
}

CASE(blocks_everything_and_waits)
{
    work_before();
    sigset_t all = block_everything(), none;
    sigemptyset(&none);
    int epoll = epoll_create1(0);
    struct epoll_event event;
    const struct timespec moment = { 0, 100000 };
    for (int i = 0; i < rounds(12); i++) {
        burn(5 * PTA_MILLISECOND);
        CHECK(i % 3 != 0 || ppoll(NULL, 0, &moment, &none) == 0);
        CHECK(i % 3 != 1 || epoll_pwait(epoll, &event, 1, 1, &none) == 0);
        CHECK(i % 3 != 2 || (sigtimedwait(&all, NULL, &moment) < 0 && errno == EAGAIN));
    }
    work_after();
}

static void set_every_action(void (*handler)(int))
{
    for (int number = 1; number < SIGRTMAX; number++)
        sigaction(number, &(struct sigaction){ .sa_handler = handler }, NULL);
}

CASE(claims_every_signal)
{
    work_before();
    set_every_action(count);
    work_after();
    for (int number = 1; number < NSIG; number++)
        CHECK(received[number] == 0);
    setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_usec = 1000 }, NULL);
    while (!received[SIGPROF])
        burn(PTA_MILLISECOND);
    set_every_action(SIG_DFL);
    burn(A_WHILE);
}

static void *block_by_system_call(void *unused)
{
    const uint64_t all = UINT64_MAX, none = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    work_as("blocked");
    CHECK(syscall(SYS_ppoll, NULL, 0, &(struct timespec){ 0, 1000 }, &none, sizeof none) == 0);
    return unused;
}

CASE(blocks_the_hidden_signal)
{
    work_before();
    pthread_join(spawn(block_by_system_call, NULL), NULL);
}

CASE(resets_the_hidden_signal)
{
    work_before();
    const uint64_t default_action[4] = { 0 };
    CHECK(syscall(SYS_rt_sigaction, HIDDEN_SIGNAL, default_action, NULL, sizeof(long)) == 0);
    burn(A_WHILE);
    CHECK(seteuid(geteuid()) == 0);
}

CASE(gets_a_stray_signal)
{
    start_burning(); /* with a second thread, glibc ignores the signal in the bare program too */
    work_before();
    stop_burning();
    siginfo_t forged = { .si_signo = HIDDEN_SIGNAL, .si_code = SI_TIMER };
    CHECK(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), HIDDEN_SIGNAL, &forged) == 0);
    CHECK(kill(getpid(), HIDDEN_SIGNAL) == 0);
    burn(PTA_MILLISECOND);
}

/* Between pages that fault. */
static stack_t guarded_stack(size_t size)
{
    char *base = mmap(NULL, size + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(base + 4096, size, PROT_READ | PROT_WRITE) == 0);
    return (stack_t){ .ss_sp = base + 4096, .ss_size = size };
}

static void run_on(stack_t stack, void (*run)(void))
{
    ucontext_t back, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = stack;
    coroutine.uc_link = &back;
    makecontext(&coroutine, run, 0);
    CHECK(swapcontext(&back, &coroutine) == 0);
}

static void *run_coroutine(void *unused)
{
    run_on(guarded_stack(32 * PTA_KIB), work_after);
    return unused;
}

CASE(runs_coroutines)
{
    run_on(guarded_stack(32 * PTA_KIB), work_before);
    pthread_join(spawn(run_coroutine, NULL), NULL);
}

static int many;

static void count_to_many(void)
{
    for (volatile int i = 0; i < many; i++)
        continue;
}

/* As Go does: no room for a signal on the stack, but a signal stack on each thread. */
CASE(runs_on_a_tiny_stack)
{
    stack_t signal_stack = guarded_stack(32 * PTA_KIB), tiny = guarded_stack(4096);
    CHECK(sigaltstack(&signal_stack, NULL) == 0);
    work_before();
    tiny.ss_size = 512;
    many = 300000 * rounds(100);
    run_on(tiny, count_to_many);
}

CASE(has_a_tiny_signal_stack)
{
    work_before();
    stack_t stack = guarded_stack(4096);
    stack.ss_size = 2048;
    CHECK(sigaltstack(&stack, NULL) == 0 || errno == ENOMEM);
    work_after();
}

static void work_in_handler(int number)
{
    (void)number;
    work_after();
}

CASE(works_on_a_signal_stack)
{
    stack_t stack = guarded_stack(64 * PTA_KIB);
    CHECK(sigaltstack(&stack, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = work_in_handler, .sa_flags = SA_ONSTACK },
              NULL);
    raise(SIGUSR1);
}

static void *work_on_thread(void *unused)
{
    work_before();
    return unused;
}

CASE(has_a_thread_of_least_size)
{
    pthread_attr_t least;
    pthread_attr_init(&least);
    CHECK(pthread_attr_setstacksize(&least, (size_t)PTHREAD_STACK_MIN) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, &least, work_on_thread, NULL) == 0);
    pthread_join(thread, NULL);
}
