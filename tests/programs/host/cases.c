#include "tests/programs/host/cases.h"

#include <sys/stat.h>

struct host_case *host_cases;
char **case_arguments;

static char *program;
static pthread_t burner;
static atomic_bool is_burning;

void check_failed(const char *text, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s (errno %d)\n", basename(file), line, text, errno);
    abort();
}

static inline __attribute__((always_inline)) void spin(void)
{
    for (volatile int i = 0; i < 20000; i++)
        continue;
}

static inline __attribute__((always_inline)) void wait_for_test(const char *name, int spins)
{
    char answer[64];
    snprintf(answer, sizeof answer, "%s.done", name);
    CHECK(mkdir(name, 0755) == 0);
    while (access(answer, F_OK) != 0) {
        for (int i = 0; i < spins; i++)
            spin();
        CHECK(usleep(3000) == 0 && access(name, F_OK) == 0); /* or the test is gone */
    }
}

__attribute__((noinline)) void work_before(void)
{
    wait_for_test(__func__, rounds(40));
}

__attribute__((noinline)) void work_after(void)
{
    wait_for_test(__func__, rounds(40));
}

void work_as(const char *name)
{
    wait_for_test(name, rounds(40));
}

void meet(const char *name)
{
    wait_for_test(name, 0);
}

int rounds(int usual)
{
    const char *percent = getenv("CASE_PERCENT");
    return percent ? 1 + usual * (int)strtol(percent, NULL, 10) / 100 : usual;
}

void burn(uint64_t cpu_ns)
{
    uint64_t end = pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) + cpu_ns;
    while (pta_clock_ns(CLOCK_THREAD_CPUTIME_ID) < end)
        spin();
}

pthread_t spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

static void *keep_burning(void *unused)
{
    while (is_burning) {
        burn(PTA_MILLISECOND);
        usleep(2000);
    }
    return unused;
}

void start_burning(void)
{
    is_burning = true;
    burner = spawn(keep_burning, NULL);
}

void stop_burning(void)
{
    is_burning = false;
    pthread_join(burner, NULL);
}

int in_child(void (*run)(void))
{
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        run();
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

void describe_process(void)
{
    printf("descriptors:");
    for (int fd = 0; fd < 256; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf(" %d", fd);
    sigset_t blocked, pending;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    printf("\nsignals:");
    for (int number = 1; number < SIGRTMAX; number++) {
        struct sigaction action = { 0 };
        sigaction(number, NULL, &action);
        bool is_ignored = action.sa_handler == SIG_IGN;
        const char *state = is_ignored ? "ignored" : action.sa_handler ? "handled" : "";
        if (state[0] || sigismember(&blocked, number) == 1 || sigismember(&pending, number) == 1)
            printf(" %d:%s:%d%d", number, state, sigismember(&blocked, number),
                   sigismember(&pending, number));
    }
    printf("\nchildren: %s\n", waitpid(-1, NULL, WNOHANG) < 0 ? "none" : "some");
}

void become(const char *name)
{
    fflush(stdout);
    execl(program, program, name, NULL);
    check_failed("execl", __FILE__, __LINE__);
}

CASE(nothing)
{
}

CASE(works)
{
    work_before();
}

int main(int argc, char **argv)
{
    program = argv[0];
    case_arguments = argv + 2;
    for (struct host_case *entry = host_cases; argc > 1 && entry; entry = entry->next)
        if (strcmp(entry->name, argv[1]) == 0) {
            entry->run();
            describe_process();
            return 0;
        }
    fputs("usage: host_cases CASE\n", stderr);
    return 2;
}
