#include <cpuid.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/attach/refusal.h"
#include "agent/capture/pt_pmu.h"
#include "agent/cli/doctor.h"
#include "agent/clock/clock.h"
#include "decode/base/buffer.h"
#include "decode/base/util.h"

#define CPUID_INTEL_PT (1U << 25)
#define AMPLE_LOCKED_KIB 8192
#define AMPLE_FILES 1024

bool pta_doctor_pt_is_model(void)
{
    unsigned features = 0, unused;
    __get_cpuid_count(7, 0, &unused, &features, &unused, &unused);
    struct statfs system;
    int fd = open(PTA_PT_FOLDER "/type", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_kernels = fstatfs(fd, &system) == 0 && system.f_type == SYSFS_MAGIC;
    close(fd);
    return !is_kernels || !(features & CPUID_INTEL_PT);
}

static void say_pt(void)
{
    struct pta_pt_pmu pmu;
    struct pta_error error;
    if (pta_pt_pmu_read(&pmu, PTA_PT_FOLDER, &error) < 0) {
        pta_doctor_say_error(PTA_MARK_NOTE, "Intel PT", &error);
        return;
    }
    bool is_hardware = !pta_doctor_pt_is_model();
    pta_doctor_say(is_hardware ? PTA_MARK_OK : PTA_MARK_NOTE, "Intel PT", NULL,
                   "%s; MTC %s, cycle counts %s, %u address filters",
                   is_hardware ? "hardware" : "a model of the device",
                   pmu.mtc_periods ? "yes" : "no", pmu.cyc_thresholds ? "yes" : "no",
                   pmu.address_ranges);
}

static void say_perf_events(const struct pta_task *self)
{
    long level = pta_sysfs_number("/proc/sys/kernel", "perf_event_paranoid", 10, INT32_MAX);
    if (level == INT32_MAX)
        pta_doctor_say(PTA_MARK_NOTE, "perf events", "use a kernel with CONFIG_PERF_EVENTS",
                       "this kernel has none");
    else if (level > 2)
        pta_doctor_say(PTA_MARK_NOTE, "perf events", "run `sysctl kernel.perf_event_paranoid=2`",
                       "kernel.perf_event_paranoid is %ld: normal users get only the timer source",
                       level);
    else
        pta_doctor_say(PTA_MARK_OK, "perf events", NULL,
                       "kernel.perf_event_paranoid is %ld: a process may profile itself%s", level,
                       level == 2 ? ", outside the kernel" : "");
    if (self->seccomp_mode)
        pta_doctor_say(
            PTA_MARK_NOTE, "seccomp", NULL,
            "programs started from here inherit a filter; the self-test shows its effect");
}

static void say_clock(void)
{
    struct pta_clock clock = { 0 };
    pta_clock_open(&clock, false);
    pta_doctor_say(clock.invariant ? PTA_MARK_OK : PTA_MARK_NOTE, "TSC",
                   clock.invariant ? NULL : "in a virtual machine, pass the invtsc flag through",
                   "%.0f MHz, %s", (double)clock.timebase.tsc_hz / 1e6,
                   clock.invariant ? "invariant" : "not known to tick at one rate");
    pta_clock_close(&clock);
}

static void say_ptrace(const struct pta_task *self)
{
    struct pta_error error;
    bool is_capable = pta_task_can(self, CAP_SYS_PTRACE);
    if (pta_check_yama(pta_yama_scope(), is_capable, &error) < 0)
        pta_doctor_say_error(PTA_MARK_NOTE, "ptrace", &error);
    else
        pta_doctor_say(PTA_MARK_OK, "ptrace", NULL, "attach can reach %s",
                       is_capable ? "every user's processes" : "your own processes");
}

/* The soft limit, from a file that anyone may read. UINT64_MAX for none. */
static uint64_t limit_of(const char *limits, const char *name)
{
    const char *line = strstr(limits, name);
    char *end;
    uint64_t value = line ? strtoull(line + strlen(name), &end, 10) : 0;
    return line && end != line + strlen(name) ? value : UINT64_MAX;
}

void pta_doctor_limits(pid_t pid)
{
    struct pta_buffer limits = { 0 };
    struct pta_task task;
    if (pta_buffer_read_file(&limits, pta_proc_path(pid, "limits").text, PTA_MIB) < 0 ||
        pta_task_read(pid, &task, NULL) < 0) {
        pta_buffer_free(&limits);
        return;
    }
    uint64_t locked = limit_of(limits.bytes, "Max locked memory");
    uint64_t files = limit_of(limits.bytes, "Max open files");
    pta_buffer_free(&limits);
    long per_cpu = pta_sysfs_number("/proc/sys/kernel", "perf_event_mlock_kb", 10, 0);
    bool is_short = locked / PTA_KIB < AMPLE_LOCKED_KIB;
    if (locked == UINT64_MAX || pta_task_can(&task, CAP_IPC_LOCK))
        pta_doctor_say(PTA_MARK_OK, "locked memory", NULL, "no limit on rings");
    else
        pta_doctor_say(is_short ? PTA_MARK_NOTE : PTA_MARK_OK, "locked memory",
                       is_short ? "for more or larger Intel PT rings, set `ulimit -l 8192` or "
                                  "LimitMEMLOCK=8M"
                                : NULL,
                       "%lu KiB for rings, and %ld KiB a CPU that the user's processes share",
                       locked / PTA_KIB, per_cpu);
    is_short = files < AMPLE_FILES;
    pta_doctor_say(is_short ? PTA_MARK_NOTE : PTA_MARK_OK, "open files",
                   is_short ? "set `ulimit -n 1024` or LimitNOFILE=1024" : NULL,
                   "%lu, which also bounds the agent's own events and clients", files);
}

void pta_doctor_machine(void)
{
    struct utsname system;
    struct pta_task self = { 0 };
    uname(&system);
    pta_task_read(getpid(), &self, NULL);
    printf("Machine: Linux %s, glibc %s, ptagent " PTAGENT_VERSION "\n", system.release,
           gnu_get_libc_version());
    say_pt();
    say_perf_events(&self);
    say_clock();
    pta_doctor_limits(getpid());
    say_ptrace(&self);
}
