/* Writes, at build time, each profile's stand-in for /sys/bus/event_source/devices. */
#include "tests/model/profiles.h"

#include <err.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct entry {
    const char *path, *text;
};

static const struct entry pt_formats[] = {
    { "format/pt", "config:0" },
    { "format/cyc", "config:1" },
    { "format/pwr_evt", "config:4" },
    { "format/fup_on_ptw", "config:5" },
    { "format/mtc", "config:9" },
    { "format/tsc", "config:10" },
    { "format/noretcomp", "config:11" },
    { "format/ptw", "config:12" },
    { "format/branch", "config:13" },
    { "format/mtc_period", "config:14-17" },
    { "format/cyc_thresh", "config:19-22" },
    { "format/psb_period", "config:24-27" },
    { "format/event", "config:31" },
    { "format/notnt", "config:55" },
    { 0 },
};

static const struct entry core_common[] = {
    { "format/event", "config:0-7" },
    { "format/umask", "config:8-15" },
    { "format/edge", "config:18" },
    { "format/pc", "config:19" },
    { "format/inv", "config:23" },
    { "format/cmask", "config:24-31" },
    { "format/offcore_rsp", "config1:0-63" },
    { "format/ldlat", "config1:0-15" },
    { "events/cpu-cycles", "event=0x3c" },
    { "events/instructions", "event=0xc0" },
    { "events/branch-instructions", "event=0xc4" },
    { "events/branch-misses", "event=0xc5" },
    { "events/cache-references", "event=0x2e,umask=0x4f" },
    { "events/cache-misses", "event=0x2e,umask=0x41" },
    { "events/bus-cycles", "event=0x3c,umask=0x01" },
    { "events/ref-cycles", "event=0x00,umask=0x03" },
    { 0 },
};

static const struct entry skylake[] = {
    { "caps/pmu_name", "skylake" },
    { "format/any", "config:21" },
    { "format/frontend", "config1:0-23" },
    { "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3" },
    { "events/mem-stores", "event=0xd0,umask=0x82" },
    { "events/topdown-total-slots", "event=0x3c,umask=0x0" },
    { "events/topdown-total-slots.scale", "4" },
    { "events/topdown-slots-issued", "event=0xe,umask=0x1" },
    { "events/topdown-slots-retired", "event=0xc2,umask=0x2" },
    { "events/topdown-fetch-bubbles", "event=0x9c,umask=0x1" },
    { "events/topdown-recovery-bubbles", "event=0xd,umask=0x3,cmask=1" },
    { "events/topdown-recovery-bubbles.scale", "4" },
    { 0 },
};

static const struct entry skylake_smt_changes[] = {
    { "events/topdown-total-slots", "event=0x3c,umask=0x0,any=1" },
    { "events/topdown-total-slots.scale", "2" },
    { "events/topdown-recovery-bubbles", "event=0xd,umask=0x3,cmask=1,any=1" },
    { "events/topdown-recovery-bubbles.scale", "2" },
    { 0 },
};

static const struct entry golden_cove[] = {
    { "caps/pmu_name", "sapphire_rapids" },
    { "format/frontend", "config1:0-23" },
    { "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3" },
    { "events/mem-loads-aux", "event=0x03,umask=0x82" },
    { "events/mem-stores", "event=0xcd,umask=0x2" },
    { "events/slots", "event=0x00,umask=0x4" },
    { "events/topdown-retiring", "event=0x00,umask=0x80" },
    { "events/topdown-bad-spec", "event=0x00,umask=0x81" },
    { "events/topdown-fe-bound", "event=0x00,umask=0x82" },
    { "events/topdown-be-bound", "event=0x00,umask=0x83" },
    { "events/topdown-heavy-ops", "event=0x00,umask=0x84" },
    { "events/topdown-br-mispredict", "event=0x00,umask=0x85" },
    { "events/topdown-fetch-lat", "event=0x00,umask=0x86" },
    { "events/topdown-mem-bound", "event=0x00,umask=0x87" },
    { 0 },
};

static const struct entry gracemont[] = {
    { "caps/pmu_name", "alderlake_hybrid" },
    { "events/mem-loads", "event=0xd0,umask=0x5,ldlat=3" },
    { "events/mem-stores", "event=0xd0,umask=0x6" },
    { "events/topdown-retiring", "event=0xc2,umask=0x0" },
    { "events/topdown-bad-spec", "event=0x73,umask=0x0" },
    { "events/topdown-fe-bound", "event=0x71,umask=0x0" },
    { "events/topdown-be-bound", "event=0x74,umask=0x0" },
    { 0 },
};

static char profile_folder[PATH_MAX];

__attribute__((format(printf, 3, 4))) static void put(const char *pmu, const char *name,
                                                      const char *format, ...)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", profile_folder, pmu, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    if (!file)
        err(1, "%s", path);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    if (fputc('\n', file) == EOF || fclose(file) != 0)
        err(1, "%s", path);
}

static void put_all(const char *pmu, const struct entry *entries)
{
    for (; entries->path; entries++)
        put(pmu, entries->path, "%s", entries->text);
}

static void put_pt(const struct profile *profile)
{
    const char *pmu = "intel_pt";
    bool modern = !profile->first_generation;
    put_all(pmu, pt_formats);
    put(pmu, "type", "%d", PMU_TYPE_PT);
    put(pmu, "max_nonturbo_ratio", "%u", profile->nonturbo_ratio);
    put(pmu, "tsc_art_ratio", "%u:%u", profile->tsc_ticks, profile->crystal_ticks);
    put(pmu, "nr_addr_filters", "%u", profile->address_ranges);
    put(pmu, "caps/max_subleaf", "%x", modern);
    put(pmu, "caps/cr3_filtering", "1");
    put(pmu, "caps/topa_output", "1");
    put(pmu, "caps/topa_multiple_entries", "%x", modern);
    put(pmu, "caps/single_range_output", "%x", modern);
    put(pmu, "caps/payloads_lip", "0");
    put(pmu, "caps/psb_cyc", "%x", modern);
    put(pmu, "caps/mtc", "%x", modern);
    put(pmu, "caps/mtc_periods", "%x", profile->mtc_periods);
    put(pmu, "caps/psb_periods", "%x", profile->psb_periods);
    put(pmu, "caps/cycle_thresholds", "%x", profile->cycle_thresholds);
    if (!modern)
        return;
    put(pmu, "caps/ip_filtering", "1");
    put(pmu, "caps/num_address_ranges", "%x", profile->address_ranges);
    put(pmu, "caps/ptwrite", "%x", profile->ptwrite);
    put(pmu, "caps/output_subsys", "0");
    put(pmu, "caps/power_event_trace", "0");
    put(pmu, "caps/event_trace", "0");
    put(pmu, "caps/tnt_disable", "0");
}

static void put_core(const char *pmu, int type, enum core_kind kind)
{
    put(pmu, "type", "%d", type);
    put(pmu, "perf_event_mux_interval_ms", "4");
    put_all(pmu, core_common);
    put_all(pmu, kind == CORE_GRACEMONT     ? gracemont
                 : kind == CORE_GOLDEN_COVE ? golden_cove
                                            : skylake);
    if (kind == CORE_SKYLAKE_SMT)
        put_all(pmu, skylake_smt_changes);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: ptmodel_sysfs FOLDER");
    for (const struct profile *profile = profiles; profile->name; profile++) {
        snprintf(profile_folder, sizeof profile_folder, "%s/%s", argv[1], profile->name);
        put("software", "type", "%d", PERF_TYPE_SOFTWARE);
        put("breakpoint", "type", "%d", PERF_TYPE_BREAKPOINT);
        put_pt(profile);
        put_core(profile->cores[1] ? "cpu_core" : "cpu", PERF_TYPE_RAW, profile->cores[0]);
        if (profile->cores[1]) {
            put_core("cpu_atom", PMU_TYPE_ATOM, profile->cores[1]);
            put("cpu_core", "cpus", "0");
            long last = sysconf(_SC_NPROCESSORS_ONLN) - 1;
            put("cpu_atom", "cpus", last > 1 ? "1-%ld" : "1", last);
        }
    }
    /* Debian's default, shown with --deny eacces. */
    put("..", "perf_event_paranoid", "3");
    return 0;
}
