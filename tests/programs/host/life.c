#include <dlfcn.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>

#include "tests/programs/host/cases.h"

static void allocate(void)
{
    void *volatile memory = malloc(100000);
    free(memory);
}

static void use_the_loader(void)
{
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library && dlsym(library, "cos"));
    dlclose(library);
}

/* Long enough for an agent of its own to start, or to be halfway there. */
static void linger(void)
{
    usleep(18000 + (unsigned)getpid() % 16 * 1000);
}

CASE(forks_a_thousand_times)
{
    start_burning();
    work_before();
    for (int i = 0; i < rounds(1000); i++)
        CHECK(in_child(i % 64 ? allocate : linger) == 0);
    work_after();
    stop_burning();
}

static void repeat_while_the_agent_loads(void (*step)(void))
{
    for (uint64_t end = pta_now_ns() + 50 * PTA_MILLISECOND; pta_now_ns() < end;)
        step();
    work_after();
}

static void fork_and_load(void)
{
    CHECK(in_child(use_the_loader) == 0);
}

CASE(forks_while_the_agent_loads)
{
    repeat_while_the_agent_loads(fork_and_load);
}

static void load_forking_plugin(void)
{
    uint64_t start = pta_now_ns();
    void *plugin = dlopen("libhost_forking_plugin.so", RTLD_NOW);
    CHECK(plugin && dlclose(plugin) == 0);
    CHECK(pta_now_ns() - start < 5 * PTA_SECOND); /* the stub's way out of a deadlock */
}

CASE(forks_in_a_constructor)
{
    repeat_while_the_agent_loads(load_forking_plugin);
}

CASE(works_in_a_forked_child)
{
    work_before();
    printf("child: %d\n", in_child(work_after));
}

static void *fork_from_here(void *unused)
{
    printf("child: %d\n", in_child(work_after));
    return unused;
}

CASE(forks_from_a_thread)
{
    work_before();
    pthread_join(spawn(fork_from_here, NULL), NULL);
}

CASE(becomes_a_daemon)
{
    work_before();
    pid_t child = fork();
    if (child != 0)
        exit(child < 0);
    work_after();
}

CASE(forks_when_large)
{
    size_t size = (size_t)rounds(128) * PTA_MIB;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += 4096)
        memory[at] = 1;
    work_before();
    for (int i = 0; i < 5; i++)
        CHECK(in_child(allocate) == 0);
}

CASE(spawns)
{
    work_before();
    char *const words[] = { "true", NULL };
    for (int i = 0; i < rounds(10); i++) {
        pid_t child;
        int status;
        CHECK(posix_spawnp(&child, "true", NULL, NULL, words, environ) == 0);
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        child = vfork(); // NOLINT(bugprone-*)
        if (child == 0)
            _exit(setgid(getgid()) || setuid(getuid()) ? 1 : 7); // NOLINT(clang-analyzer-unix.*)
        CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
        CHECK(execv("/missing", words) < 0 && errno == ENOENT);
    }
    work_after();
}

/* As make does around vfork: for a while, the environment is one that has been freed. */
CASE(frees_its_environment)
{
    char **real = environ, *freed[] = { (char *)8, NULL };
    environ = freed;
    usleep(300000);
    environ = real;
    work_after();
}

/* No fork handler runs, so the child inherits a stub that believes in its agent. */
CASE(clones_by_system_call)
{
    work_before();
    fflush(stdout);
    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        exit(unshare(CLONE_NEWUSER) != 0 && errno == EINVAL);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    work_after();
}

CASE(after_exec)
{
    char text[64];
    int timers = open("/proc/self/timers", O_RDONLY);
    CHECK(timers < 0 || read(timers, text, sizeof text) == 0);
    close(timers);
}

CASE(execs)
{
    work_before();
    unsetenv("LD_PRELOAD");
    /* Many arguments keep the kernel busy for several timer periods. */
    enum {
        COUNT = 100000
    };
    static char *words[COUNT + 1];
    for (int i = 0; i < COUNT; i++)
        words[i] = i == 1 ? "after_exec" : "x";
    execv(case_arguments[-2], words);
    CHECK(false);
}

/* The kernel refuses new threads for as long as an execve looks at its file. */
CASE(fails_to_exec_while_the_agent_starts)
{
    int file = open("junk", O_WRONLY | O_CREAT, 0700);
    CHECK(write(file, "junk", 4) == 4 && close(file) == 0);
    for (uint64_t end = pta_now_ns() + 80 * PTA_MILLISECOND; pta_now_ns() < end;)
        CHECK(execl("junk", "junk", NULL) < 0);
    work_after();
}

static void run_second_program(void)
{
    become("works_later");
}

CASE(works_later)
{
    work_after();
}

CASE(runs_a_child_on_the_same_port)
{
    work_before();
    printf("child: %d\n", in_child(run_second_program));
}

CASE(runs_behind_a_wrapper_script)
{
    execl("/bin/sh", "sh", "-c", "\"$0\" works && \"$0\" works_later; echo $?", case_arguments[-2],
          NULL);
    CHECK(false);
}

static int way_to_exec;

static void exec_in_that_way(void)
{
    char *script = "echo $0 $1 $WHERE", *given[] = { "WHERE=given", NULL };
    char *words[] = { "sh", "-c", script, "one", "two", NULL };
    int way = way_to_exec;
    CHECK(way != 0 || execve("/bin/sh", words, given) == 0);
    CHECK(way != 1 || execv("/bin/sh", words) == 0);
    CHECK(way != 2 || execvp("sh", words) == 0);
    CHECK(way != 3 || execvpe("sh", words, given) == 0);
    CHECK(way != 4 || execl("/bin/sh", "sh", "-c", script, "one", "two", NULL) == 0);
    CHECK(way != 5 || execle("/bin/sh", "sh", "-c", script, "one", "two", NULL, given) == 0);
    CHECK(way != 6 || execlp("sh", "sh", "-c", script, "one", "two", NULL) == 0);
    CHECK(way != 7 || fexecve(open("/bin/sh", O_RDONLY), words, given) == 0);
    CHECK(execveat(AT_FDCWD, "/bin/sh", words, given, 0) == 0);
}

CASE(execs_in_every_way)
{
    work_before();
    CHECK(setenv("WHERE", "inherited", 1) == 0 && unsetenv("LD_PRELOAD") == 0);
    for (; way_to_exec < 9; way_to_exec++)
        CHECK(in_child(exec_in_that_way) == 0);
}

static void exec_from_handler(int number)
{
    (void)number;
    execl(case_arguments[-2], "host_cases", "after_exec", NULL);
}

/* As a crash handler may, which finds malloc's lock taken. */
CASE(execs_in_a_signal_handler)
{
    work_before();
    unsetenv("LD_PRELOAD");
    signal(SIGALRM, exec_from_handler);
    ualarm(5000, 0);
    for (;;)
        allocate();
}

static void say_goodbye(void)
{
    describe_process();
}

static void *outlive_main(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    if (!case_arguments[0])
        work_after();
    printf("the worker's buffered output\n");
    return NULL;
}

CASE(ends_main_first)
{
    static pthread_t main_thread;
    main_thread = pthread_self();
    if (!case_arguments[0])
        work_before();
    atexit(say_goodbye);
    spawn(outlive_main, &main_thread);
    pthread_exit(NULL);
}

static void *linger_and_print(void *unused)
{
    linger();
    printf("buffered\n");
    return unused;
}

static void end_in_some_way(void)
{
    static int way;
    way = getpid() % 4;
    if (way == 0) {
        spawn(linger_and_print, NULL);
        pthread_exit(NULL);
    }
    linger_and_print(NULL);
    if (way == 1)
        exit(0);
    fflush(stdout);
    if (way == 2)
        quick_exit(0);
    _exit(0);
}

CASE(ends_at_any_moment)
{
    for (int i = 0; i < rounds(32); i++)
        CHECK(in_child(end_in_some_way) == 0);
}

static unsigned wander_right(unsigned depth, unsigned seed);

static __attribute__((noinline)) unsigned wander_left(unsigned depth, unsigned seed)
{
    seed = seed * 1664525 + 1013904223;
    if (depth == 0)
        return seed;
    return 1 + (seed >> 31 ? wander_left : wander_right)(depth - 1, seed) / 2;
}

static __attribute__((noinline)) unsigned wander_right(unsigned depth, unsigned seed)
{
    return 1 + wander_left(depth, seed) / 3;
}

static void *wander(void *is_done)
{
    for (volatile unsigned seed = 0, sum = 0; !*(atomic_bool *)is_done; seed++)
        sum += wander_left(300, seed);
    return NULL;
}

CASE(has_ever_new_stacks)
{
    atomic_bool is_done = false;
    work_before();
    pthread_t wanderer = spawn(wander, &is_done);
    meet("exhaust");
    is_done = true;
    pthread_join(wanderer, NULL);
}

CASE(exits_under_a_stalled_client)
{
    work_before();
    start_burning();
    meet("stall");
    printf("buffered\n");
    exit(42);
}
