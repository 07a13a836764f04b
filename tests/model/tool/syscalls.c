#include "tests/model/tool/syscalls.h"

#include "tests/model/tool/control.h"
#include "tests/model/tool/descriptor.h"
#include "tests/model/tool/filters.h"
#include "tests/model/tool/open.h"
#include "tests/model/tool/recording.h"
#include "tests/model/tool/records.h"
#include "tests/model/tool/ring.h"
#include "tests/model/tool/truth.h"
#include "tests/model/tool/valgrind_core.h"

#include <linux/close_range.h>
#include <linux/prctl.h>
#include <pub_tool_libcproc.h>
#include <sys/mman.h>

enum {
    ARGUMENT_COUNT = 6
};

#define KERNEL_HALF 0xffff8000 /* the upper bits of its lowest addresses */

static const size_t argument_registers[ARGUMENT_COUNT] = { GUEST(RDI), GUEST(RSI), GUEST(RDX),
                                                           GUEST(R10), GUEST(R8),  GUEST(R9) };

static ThreadId newest_thread;

static const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = VG_(strlen)(prefix);
    bool matches =
        VG_(strncmp)(text, prefix, length) == 0 && (!text[length] || text[length] == '/');
    return matches ? text + length : NULL;
}

/* Returns the part of a path below the folder of PMUs, or NULL. */
static const char *below_pmu_folder(const char *path)
{
    static const char *const pmus[] = { "/intel_pt", "/cpu", "/cpu_core", "/cpu_atom" };
    const char *device = after_prefix(path, "/sys/devices");
    for (size_t i = 0; device && i < COUNT_OF(pmus); i++)
        if (after_prefix(device, pmus[i]))
            return device;
    return after_prefix(path, "/sys/bus/event_source/devices");
}

static long redirect_path(long number, const uint64_t *arguments, int which)
{
    char path[256], replacement[VKI_PATH_MAX];
    if (!client_string(path, sizeof path, arguments[which]))
        return FOR_THE_KERNEL;
    const char *rest = below_pmu_folder(path);
    if (settings.open_error == EACCES && after_prefix(path, "/proc/sys/kernel/perf_event_paranoid"))
        rest = "/../perf_event_paranoid";
    if (!rest)
        return FOR_THE_KERNEL;
    VG_(snprintf)
    (replacement, sizeof replacement, "%s/sysfs/%s%s", VG_(libdir), profile.name, rest);
    uint64_t changed[ARGUMENT_COUNT];
    memcpy(changed, arguments, sizeof changed);
    changed[which] = ADDRESS(replacement);
    return kernel_call(number, changed);
}

static void note_own_descriptor_table(struct thread *thread)
{
    static uint32_t tables;
    thread->descriptor_table = ++tables;
}

/* Valgrind's own descriptors must survive. */
static long close_range_below_valgrind(struct thread *thread, const uint64_t *arguments)
{
    uint32_t first = (uint32_t)arguments[0], last = (uint32_t)arguments[1],
             limit = (uint32_t)VG_(fd_hard_limit);
    if (first <= last && first >= limit)
        first = last = UINT32_MAX;
    else
        last = MIN(last, limit - 1);
    long result = KERNEL(close_range, first, last, arguments[2]);
    if (result == 0 && arguments[2] & CLOSE_RANGE_UNSHARE)
        note_own_descriptor_table(thread);
    descriptors_find_closed();
    return result;
}

static void set_arguments(const struct thread *thread, const uint64_t *arguments)
{
    for (int i = 0; i < ARGUMENT_COUNT; i++)
        thread_set_register(thread, argument_registers[i], arguments[i]);
}

/* Valgrind makes the mapping, of plain shared memory, so that it knows of it. */
static long map_event(struct thread *thread, struct event *event, const uint64_t *arguments,
                      UInt reason)
{
    long result = ring_check_map(event, arguments);
    if (result)
        return result;
    set_arguments(thread, (uint64_t[]){ arguments[0], arguments[1], PROT_READ | PROT_WRITE,
                                        arguments[3] | MAP_ANONYMOUS, -1ULL, 0 });
    __real_vgPlain_client_syscall(thread->id, reason);
    set_arguments(thread, arguments);
    result = (long)thread_register(thread, GUEST(RAX));
    if (result > 0)
        ring_map(event, (uint64_t)result, arguments);
    return result;
}

static long answer_for_event(struct thread *thread, long number, const uint64_t *arguments,
                             UInt reason)
{
    bool anonymous = number == SYS_mmap && arguments[3] & MAP_ANONYMOUS;
    struct event *event =
        anonymous ? NULL : descriptor_event((int)arguments[number == SYS_mmap ? 4 : 0]);
    if (!event)
        return FOR_THE_KERNEL;
    if (number == SYS_mmap)
        return map_event(thread, event, arguments, reason);
    if (number == SYS_ioctl)
        return control_ioctl(event, (uint32_t)arguments[1], arguments[2]);
    if (number == SYS_read)
        return control_read(event, arguments[1], arguments[2]);
    long result = KERNEL(close, arguments[0]);
    descriptor_check_closed(event);
    return result;
}

static long answer(struct thread *thread, long number, const uint64_t *arguments, UInt reason)
{
    /* A program that tries out its seccomp filter passes nonsense, on which Valgrind may fault. */
    if (arguments[0] >> 32 == KERNEL_HALF)
        return kernel_call(number, arguments);
    switch (number) {
    case SYS_perf_event_open:
        KERNEL(perf_event_open, 0); /* fails, unless a seccomp filter kills the process for it */
        return open_event(thread, arguments);
    case SYS_mmap:
    case SYS_ioctl:
    case SYS_read:
    case SYS_close:
        return answer_for_event(thread, number, arguments, reason);
    case SYS_open:
    case SYS_stat:
    case SYS_lstat:
    case SYS_access:
        return redirect_path(number, arguments, 0);
    case SYS_openat:
    case SYS_newfstatat:
    case SYS_statx:
    case SYS_faccessat:
    case SYS_faccessat2:
        return redirect_path(number, arguments, 1);
    case SYS_close_range:
        return close_range_below_valgrind(thread, arguments);
    /* Valgrind 3.19 does not know these, and need not. */
    case SYS_pidfd_open:
    case SYS_pidfd_getfd:
    case SYS_pidfd_send_signal:
    case SYS_openat2:
    case SYS_seccomp:
        return kernel_call(number, arguments);
    /* An invalid `how` changes nothing, and is a way to ask whether memory can be read. */
    case SYS_rt_sigprocmask:
        return arguments[1] && (uint32_t)arguments[0] > VKI_SIG_SETMASK
                   ? kernel_call(number, arguments)
                   : FOR_THE_KERNEL;
    case SYS_epoll_pwait2:
        return -ENOSYS;
    default:
        return FOR_THE_KERNEL;
    }
}

void __wrap_vgPlain_client_syscall(ThreadId id, UInt reason)
{
    struct thread *thread = thread_by_id(id);
    uint64_t arguments[ARGUMENT_COUNT];
    for (int i = 0; i < ARGUMENT_COUNT; i++)
        arguments[i] = thread_register(thread, argument_registers[i]);
    thread_enter_syscall(thread);
    long result = answer(thread, (long)thread_register(thread, GUEST(RAX)), arguments, reason);
    if (result == FOR_THE_KERNEL)
        __real_vgPlain_client_syscall(id, reason);
    else
        thread_set_register(thread, GUEST(RAX), (uint64_t)result);
}

void syscalls_before(ThreadId id, UInt number, UWord *arguments, UInt count)
{
    (void)id, (void)count;
    if (number == SYS_poll || number == SYS_ppoll) {
        descriptors_before_poll(arguments[0], (uint32_t)arguments[1]);
    } else if (number == SYS_execve || number == SYS_execveat) {
        truth_flush();
        recording_complete();
    }
}

void syscalls_note_new_thread(ThreadId creator, ThreadId child)
{
    (void)creator;
    newest_thread = child;
}

static void after_clone(struct thread *thread, uint64_t flags, uint32_t child)
{
    if (child && flags & VKI_CLONE_THREAD)
        thread_create(newest_thread, child, thread);
    else if (child)
        records_task(thread, PERF_RECORD_FORK, child, child);
}

static void after_mapping(struct thread *thread, uint64_t address, uint64_t size)
{
    for (uint64_t end = VG_PGROUNDUP(address + size); address < end;) {
        const NSegment *segment = VG_(am_find_nsegment)(address);
        if (!segment)
            return;
        uint64_t length = MIN(end, segment->end + 1) - address;
        records_mmap(thread, segment, address, length);
        if (segment->hasX && segment->kind == SkFileC)
            filters_after_mmap(thread, segment);
        address += length;
    }
}

/* A wake-up that another event of the same ring has used up makes the call wait again. */
static void after_poll(const struct thread *thread, UInt number, const uint64_t *arguments)
{
    long ready = descriptors_after_poll(arguments[0], (uint32_t)arguments[1]);
    thread_set_register(thread, GUEST(RAX), ready ? (uint64_t)ready : number);
    if (!ready)
        thread_set_register(thread, GUEST(RIP),
                            thread_register(thread, GUEST(RIP)) - SYSCALL_LENGTH);
}

void syscalls_after(ThreadId id, UInt number, UWord *arguments, UInt count, SysRes result)
{
    (void)count;
    struct thread *thread = thread_by_id(id);
    if (sr_isError(result) || !thread)
        return;
    uint64_t value = sr_Res(result);
    switch (number) {
    case SYS_clone:
    case SYS_fork:
    case SYS_vfork:
        after_clone(thread, number == SYS_clone ? arguments[0] : 0, (uint32_t)value);
        break;
    case SYS_mmap:
        rings_after_munmap(value, arguments[1]);
        after_mapping(thread, value, arguments[1]);
        break;
    case SYS_mprotect:
        after_mapping(thread, arguments[0], arguments[1]);
        break;
    case SYS_munmap:
        rings_after_munmap(arguments[0], arguments[1]);
        break;
    case SYS_prctl:
        if (arguments[0] == PR_SET_NAME)
            records_comm(thread, false);
        break;
    case SYS_uname:
        if (settings.release[0])
            VG_(strcpy)(((struct vki_new_utsname *)arguments[0])->release, settings.release);
        break;
    case SYS_unshare:
        if (arguments[0] & VKI_CLONE_FILES)
            note_own_descriptor_table(thread);
        break;
    case SYS_poll:
    case SYS_ppoll:
        if (value && opened_events)
            after_poll(thread, number, arguments);
        break;
    case SYS_epoll_ctl:
        descriptors_after_epoll_ctl(thread, arguments);
        break;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
        descriptors_after_epoll_wait(thread, (int)arguments[0], arguments[1], (long)value);
        break;
    default:
        break;
    }
}
