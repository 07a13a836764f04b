#include <grp.h>
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/programs/host/cases.h"

static void enter_user_namespace(void)
{
    printf("unshare: %d\n", unshare(CLONE_NEWUSER) == 0 ? 0 : errno);
}

CASE(makes_user_namespaces)
{
    work_before();
    for (int i = 0; i < rounds(10); i++)
        CHECK(in_child(enter_user_namespace) == 0);
    enter_user_namespace();
    meet("healthy");
}

CASE(joins_namespaces)
{
    work_before();
    pid_t child = fork();
    if (child == 0) {
        CHECK(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 || errno != EINVAL);
        raise(SIGSTOP);
    }
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    int process = (int)syscall(SYS_pidfd_open, child, 0), folder = open(".", O_RDONLY);
    printf("setns: %d\n", setns(process, CLONE_NEWUSER | CLONE_NEWNS) == 0 ? 0 : errno);
    CHECK(fchdir(folder) == 0 && kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    meet("healthy");
}

static void set_capabilities(uint32_t mask)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct sets[2] = { { mask, mask, 0 } };
    CHECK(syscall(SYS_capset, &header, sets) == 0);
}

static void become_nobody(void)
{
    CHECK(initgroups("nobody", NOBODY) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

CASE(drops_privileges)
{
    work_before();
    become_nobody();
    work_after();
}

CASE(keeps_capabilities_then_sets_its_group)
{
    work_before();
    CHECK(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0);
    set_capabilities(1 << CAP_SETGID);
    CHECK(setgroups(0, NULL) == 0 && setegid(1) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0);
    work_after();
}

CASE(drops_capabilities)
{
    work_before();
    CHECK(prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) == 0);
    set_capabilities(0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    work_after();
}

CASE(changes_ids_by_system_call)
{
    work_before();
    CHECK(syscall(SYS_setresuid, -1, NOBODY, -1) == 0);
    CHECK(setegid(NOBODY) < 0 && errno == EPERM); /* a thread that was still root would succeed */
    CHECK(syscall(SYS_setresuid, -1, 0, -1) == 0 && syscall(SYS_setgroups, 0, NULL) == 0);
    CHECK(syscall(SYS_setuid, NOBODY) == 0);
    work_after();
}

CASE(switches_user_for_each_request)
{
    work_before();
    for (int i = 0; i < rounds(300); i++)
        CHECK(setegid(NOBODY) == 0 && seteuid(NOBODY) == 0 && seteuid(0) == 0 && setegid(0) == 0);
    work_after();
}

CASE(enters_a_jail_at_once)
{
    CHECK(chroot(".") == 0 && setgroups(0, NULL) == 0 && setgid(NOBODY) == 0);
    CHECK(setuid(NOBODY) == 0);
    work_after();
}

CASE(enters_a_jail)
{
    work_before();
    enters_a_jail_at_once();
}

/* As HAProxy does. */
CASE(forbids_itself_processes)
{
    become_nobody();
    CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){ 0, 0 }) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    work_after();
}

static void *work_on_thread(void *unused)
{
    work_after();
    return unused;
}

CASE(starts_a_thread_in_a_jail)
{
    CHECK(chroot(".") == 0);
    pthread_join(spawn(work_on_thread, NULL), NULL);
}

/* Leaves only what the kernel grants each user for perf's rings. */
CASE(has_no_memory_to_lock)
{
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }) == 0);
    become("works_later");
}

/* Holds that too, until its input ends. */
CASE(takes_its_users_locked_memory)
{
    struct perf_event_attr attr = { .size = sizeof attr,
                                    .type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_DUMMY,
                                    .exclude_kernel = 1 };
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }) == 0);
    for (size_t size = 512 * PTA_KIB; size >= 4096;) {
        int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
        if (mmap(NULL, size + 4096, PROT_READ, MAP_SHARED, event, 0) == MAP_FAILED)
            size /= 2;
        close(event);
    }
    CHECK(puts("taken") > 0 && fflush(stdout) == 0 && getchar() == EOF);
}

CASE(locks_all_memory)
{
    work_before();
    if (geteuid() == 0)
        CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    work_after();
}

CASE(uses_its_address_space)
{
    meet("wait_for_log");
    CHECK(mmap(NULL, 1200 * PTA_MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

CASE(has_little_address_space)
{
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){ 2048 * PTA_MIB, 2048 * PTA_MIB }) == 0);
    become("uses_its_address_space");
}
