#include "tests/model/tool/perf_file.h"

#include "tests/model/tool/clock.h"

#include <fcntl.h>
#include <pub_tool_xarray.h>

#define MAGIC 0x32454c4946524550ULL /* PERFILE2 */

enum {
    FINISHED_ROUND = 68,
    AUXTRACE_INFO = 70,
    AUXTRACE = 71,
    TIME_CONV = 79
};
enum {
    FEATURE_ARCH = 6,
    FEATURE_CPUID = 9,
    FEATURE_AUXTRACE = 18,
    FEATURE_COUNT = 3
};
enum {
    AUXTRACE_INTEL_PT = 1
};

struct section {
    uint64_t offset, size;
};

struct text_feature {
    uint32_t size;
    char text[64];
};

static struct {
    uint64_t magic, size, attr_size;
    struct section attrs, data, unused;
    uint64_t features[4];
} header = { .magic = MAGIC,
             .size = sizeof header,
             .attr_size = sizeof(struct perf_event_attr) + sizeof(struct section),
             .features = { 1 << FEATURE_ARCH | 1 << FEATURE_CPUID | 1 << FEATURE_AUXTRACE } };

static int fd;
static uint64_t position;
static XArray *trace_index;

static void seek(uint64_t offset)
{
    position = offset;
    KERNEL(lseek, (uint64_t)fd, offset, SEEK_SET);
}

static struct section add(const void *bytes, uint64_t size)
{
    output_write(fd, bytes, size);
    position += size;
    return (struct section){ position - size, size };
}

static struct section add_record(uint32_t type, const uint64_t *words, uint64_t size)
{
    struct perf_event_header record = { .type = type, .size = (uint16_t)(sizeof record + size) };
    uint64_t start = add(&record, sizeof record).offset;
    add(words, size);
    return (struct section){ start, record.size };
}

static void add_descriptions(void)
{
    enum {
        NO_SCHED_SWITCH = 0,
        NO_SNAPSHOTS = 0,
        PER_THREAD = 0,
        INFO_WORDS = 18
    };
    uint64_t filter_size = VG_(strlen)(settings.filter);
    const uint64_t conversion[] = { CLOCK_SHIFT, model_clock.mult, model_clock.zero };
    uint64_t info[INFO_WORDS + sizeof settings.filter / 8] = { AUXTRACE_INTEL_PT,
                                                               PMU_TYPE_PT,
                                                               CLOCK_SHIFT,
                                                               model_clock.mult,
                                                               model_clock.zero,
                                                               true,
                                                               1 << PT_TSC,
                                                               1 << PT_NORETCOMP,
                                                               NO_SCHED_SWITCH,
                                                               NO_SNAPSHOTS,
                                                               PER_THREAD,
                                                               1 << PT_MTC,
                                                               0xf << PT_MTC_PERIOD,
                                                               profile.tsc_ticks,
                                                               profile.crystal_ticks,
                                                               1 << PT_CYC,
                                                               profile.nonturbo_ratio,
                                                               filter_size };
    memcpy(info + INFO_WORDS, settings.filter, filter_size);
    add_record(TIME_CONV, conversion, sizeof conversion);
    add_record(AUXTRACE_INFO, info, 8 * (INFO_WORDS + (filter_size ? filter_size / 8 + 1 : 0)));
}

void perf_file_open(const char *path, const struct perf_event_attr *attrs, uint32_t count)
{
    fd = output_open(path, 0);
    trace_index = VG_(newXA)(VG_(malloc), "ptmodel", VG_(free), sizeof(struct section));
    seek(sizeof header);
    for (uint64_t id = 1; id <= count; id++)
        add(&id, sizeof id);
    header.attrs = (struct section){ position, count * header.attr_size };
    for (uint32_t i = 0; i < count; i++) {
        struct section ids = { sizeof header + i * sizeof(uint64_t), sizeof(uint64_t) };
        add(&attrs[i], sizeof attrs[i]);
        add(&ids, sizeof ids);
    }
    header.data.offset = position;
    add_descriptions();
}

void perf_file_add_records(struct pieces records)
{
    add(records.bytes[0], records.sizes[0]);
    add(records.bytes[1], records.sizes[1]);
}

void perf_file_add_trace(struct pieces trace, uint32_t stream, uint32_t tid, uint64_t offset)
{
    const uint64_t any_cpu = UINT32_MAX, zeros = 0;
    uint64_t size = trace.sizes[0] + trace.sizes[1], padding = -size % 8;
    const uint64_t words[] = { size + padding, offset, clock_tsc(), (uint64_t)tid << 32 | stream,
                               any_cpu };
    struct section entry = add_record(AUXTRACE, words, sizeof words);
    VG_(addToXA)(trace_index, &entry);
    perf_file_add_records(trace);
    add(&zeros, padding);
}

void perf_file_end_round(void)
{
    add_record(FINISHED_ROUND, NULL, 0);
}

static struct section add_index(void)
{
    void *entries;
    Word count;
    VG_(getContentsXA_UNSAFE)(trace_index, &entries, &count);
    struct section section = add(&count, sizeof count);
    section.size += add(entries, (uint64_t)count * sizeof(struct section)).size;
    return section;
}

void perf_file_complete(void)
{
    struct text_feature arch = { sizeof arch.text, "x86_64" }, cpuid = { sizeof cpuid.text, "" };
    VG_(sprintf)(cpuid.text, "GenuineIntel,6,%d,%d", profile.model, profile.stepping);
    uint64_t data_end = position;
    header.data.size = data_end - header.data.offset;

    struct section features[FEATURE_COUNT];
    seek(data_end + sizeof features);
    features[0] = add(&arch, sizeof arch);
    features[1] = add(&cpuid, sizeof cpuid);
    features[2] = add_index();
    seek(data_end);
    add(features, sizeof features);
    seek(0);
    add(&header, sizeof header);
    seek(data_end);
}
