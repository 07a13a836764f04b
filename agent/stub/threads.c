#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "agent/core/bell.h"
#include "agent/stub/stub.h"
#include "decode/base/now.h"

#define DECODE_STACK_SIZE (1536 * PTA_KIB) /* demangling a hostile name takes most of this */
#define STACK_SIZE (256 * PTA_KIB)
#define CLAIMED (-1) /* in agent_tids, until the thread has started */

static struct place {
    pthread_t thread;
    const char *name;
    void *(*run)(void *);
    void *argument;
} places[PTA_COUNT(pta_stub_link.agent_tids)];

static _Atomic uint32_t started;
static size_t tls_size;
/* glibc calls exit when the last thread of this count ends. Ours stay out of it, so that a program
 * whose main called pthread_exit ends as ever: on its own thread, with its own descriptors. */
static _Atomic unsigned *thread_count;

static int add_tls_size(struct dl_phdr_info *object, size_t size, void *total)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)total += object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
    return 0;
}

/* The loader and pthread_create call the host's malloc on our threads. Some shells bring their own,
 * which has no locks; one whose file names no pthread function is taken for such a one. */
static bool malloc_knows_threads(void)
{
    void *function = dlsym(RTLD_DEFAULT, "malloc");
    Dl_info where;
    const Elf64_Sym *symbol = NULL;
    const struct link_map *object = NULL;
    if (function == dlsym(RTLD_DEFAULT, "__libc_malloc") ||
        !dladdr1(function, &where, (void **)&symbol, RTLD_DL_SYMENT) ||
        !dladdr1(function, &where, (void **)&object, RTLD_DL_LINKMAP) || !symbol ||
        symbol->st_shndx == SHN_UNDEF)
        return true;
    uintptr_t names = 0, size = 0;
    for (const Elf64_Dyn *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
        names = entry->d_tag == DT_STRTAB ? entry->d_un.d_ptr : names;
        size = entry->d_tag == DT_STRSZ ? entry->d_un.d_val : size;
    }
    names += names < object->l_addr ? object->l_addr : 0;
    return names && memmem((const void *)names, size, "pthread_", strlen("pthread_"));
}

int pta_threads_init(struct pta_error *error)
{
    if (!malloc_knows_threads())
        return pta_fail(error, ENOTSUP, "build the program with the system's malloc",
                        "the program's own malloc may not be safe beside a second thread");
    /* glibc carves the host's thread-local variables out of every stack. */
    tls_size = 0;
    dl_iterate_phdr(add_tls_size, &tls_size);
    thread_count = dlsym(RTLD_DEFAULT, "__nptl_nthreads");
    if (!thread_count)
        return pta_fail(error, ENOTSUP, "run on glibc 2.34 or later",
                        "this libc doesn't show its count of threads");
    return 0;
}

static void *thread_main(void *argument)
{
    struct place *place = argument;
    prctl(PR_SET_NAME, place->name);
    pta_stub_link.agent_tids[place - places] = gettid();
    if (place == places) {
        /* It runs no program. So it need not start again when the host asks for the same. */
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    } else {
        pta_bell_ring(&started);
        pta_stub_runtime->enter_thread();
    }
    place->run(place->argument);
    /* glibc is about to count this thread out. At 0 the host is in exit already. */
    if ((*thread_count)++ == 0)
        ++*thread_count;
    return NULL;
}

static int create(struct place *place, int detach_state)
{
    bool host_has_threads = *thread_count > 0;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes,
                              tls_size + (place == places ? DECODE_STACK_SIZE : STACK_SIZE));
    pthread_attr_setdetachstate(&attributes, detach_state);
    int result = pthread_attr_setsigmask_np(&attributes, &all);
    if (result == 0)
        result = pthread_create(&place->thread, &attributes, thread_main, place);
    pthread_attr_destroy(&attributes);
    if (result == 0 && --*thread_count == 0 && host_has_threads)
        exit(0); /* the host's last thread ended just then, and left this to us */
    return -result;
}

int pta_threads_start_first(void *(*run)(void *))
{
    places[0] = (struct place){ .name = "ptagent", .run = run };
    return create(&places[0], PTHREAD_CREATE_DETACHED);
}

static void nap(uint64_t duration)
{
    _Atomic uint32_t silent = 0;
    pta_bell_wait(&silent, 0, pta_now_ns() + duration);
}

/* No thread can start while one of the host's is in execve, which soon fails or ends us. */
static int create_despite_exec(struct place *place)
{
    uint64_t deadline = pta_now_ns() + PTA_SECOND;
    int result;
    while ((result = create(place, PTHREAD_CREATE_JOINABLE)) == -EAGAIN && pta_now_ns() < deadline)
        nap(5 * PTA_MILLISECOND);
    return result;
}

int pta_threads_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    for (size_t i = 1; i < PTA_COUNT(pta_stub_link.agent_tids); i++) {
        _Atomic pid_t *tid = &pta_stub_link.agent_tids[i];
        if (!atomic_compare_exchange_strong(tid, &(pid_t){ 0 }, CLAIMED))
            continue;
        places[i] = (struct place){ .name = name, .run = run, .argument = argument };
        int result = create_despite_exec(&places[i]);
        if (result < 0) {
            *tid = 0;
            return result;
        }
        for (uint32_t seen; seen = started, *tid == CLAIMED;)
            pta_bell_wait(&started, seen, UINT64_MAX);
        *thread = places[i].thread;
        return 0;
    }
    return -EAGAIN;
}

void pta_threads_join(pthread_t thread)
{
    pthread_join(thread, NULL);
    for (size_t i = 1; i < PTA_COUNT(pta_stub_link.agent_tids); i++)
        if (pta_stub_link.agent_tids[i] > 0 && pthread_equal(places[i].thread, thread)) {
            places[i].thread = 0;
            pta_threads_await_gone(pta_stub_link.agent_tids[i]);
            pta_stub_link.agent_tids[i] = 0;
        }
}

/* A joined thread still counts for a moment, and unshare(CLONE_NEWUSER) would fail. */
void pta_threads_await_gone(pid_t tid)
{
    uint64_t deadline = pta_now_ns() + 2 * PTA_SECOND;
    while (tid > 0 && pta_clock_ns(pta_thread_clock(tid)) && pta_now_ns() < deadline)
        nap(20 * PTA_MICROSECOND);
}

bool pta_threads_is_own(pid_t tid)
{
    for (size_t i = 0; i < PTA_COUNT(pta_stub_link.agent_tids); i++)
        if (pta_stub_link.agent_tids[i] == tid)
            return true;
    return false;
}
