/* The core PMUs. */
#include "tests/programs/model/perf.h"
#include "tests/programs/model/workload.h"

#include <x86intrin.h>

enum {
    SLOTS = 0x400,
    RETIRING = 0x8000,
    BRANCHES = 0xc4,
    INSTRUCTIONS = 0xc0
};

struct reading {
    uint64_t members, enabled, running, values[8];
};

static int open_counter(const char *type_file, uint64_t config, int group)
{
    struct perf_event_attr attr = software_attr(config);
    attr.type = (uint32_t)pmu_number(type_file, 10);
    attr.disabled = group < 0;
    attr.read_format =
        PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    return open_on(attr, 0, -1, group);
}

static struct reading read_group(int fd)
{
    struct reading reading;
    assert_true(read(fd, &reading, sizeof reading) > 0);
    return reading;
}

CHECK(device_wants_slots_to_lead_metric_events)
{
    assert_int_equal(open_counter("cpu/type", RETIRING, -1), -EINVAL);
    int slots = open_counter("cpu/type", SLOTS, -1),
        retiring = open_counter("cpu/type", RETIRING, slots);
    control(slots, PERF_EVENT_IOC_ENABLE, 0);
    spin(100000);
    control(slots, PERF_EVENT_IOC_DISABLE, 0);
    struct reading reading = read_group(slots);
    assert_int_equal(reading.members, 2);
    assert_in_range(reading.values[1] * 1000 / reading.values[0], 399, 400);
    assert_int_equal(read_group(slots).values[0], reading.values[0]);
    close(retiring);
    close(slots);
}

CHECK(device_reads_the_same_by_rdpmc)
{
    struct mapped event = map_data(open_counter("cpu/type", INSTRUCTIONS, -1), 0);
    control(event.fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(1000);
    assert_true(event.page->cap_user_rdpmc && event.page->index);
    int unused_bits = 64 - event.page->pmc_width;
    int64_t counter = (int64_t)(__rdpmc((int)event.page->index - 1) << unused_bits) >> unused_bits;
    uint64_t count = (uint64_t)(event.page->offset + counter);
    assert_true(count > 5000);
    assert_in_range(read_group(event.fd).values[0], count, count + 5000);
    close_mapped(event);
}

/* Needs --counters-taken 7, which leaves one. */
CHECK(multiplexing_shares_a_counter_and_starves_a_group)
{
    int groups[3];
    for (int i = 0; i < 3; i++) {
        groups[i] = open_counter("cpu/type", BRANCHES, -1);
        control(groups[i], PERF_EVENT_IOC_ENABLE, 0);
    }
    assert_true(open_counter("cpu/type", BRANCHES, groups[2]) >= 0);
    struct reading first = read_group(groups[2]);
    while (read_group(groups[0]).enabled < 100000000)
        spin(100000);
    for (int i = 0; i < 2; i++) {
        struct reading reading = read_group(groups[i]);
        assert_in_range(reading.running, reading.enabled / 10, reading.enabled * 9 / 10);
    }
    assert_int_equal(read_group(groups[2]).running, first.running);
}

CHECK(hybrid_events_count_on_their_own_core_type)
{
    int core = open_counter("cpu_core/type", INSTRUCTIONS, -1),
        atom = open_counter("cpu_atom/type", INSTRUCTIONS, -1);
    assert_int_equal(open_counter("cpu_atom/type", BRANCHES, core), -EINVAL);
    control(core, PERF_EVENT_IOC_ENABLE, 0);
    control(atom, PERF_EVENT_IOC_ENABLE, 0);
    bool several_cpus = sysconf(_SC_NPROCESSORS_ONLN) > 1;
    while (!read_group(core).running || (several_cpus && !read_group(atom).running))
        usleep(200);
    control(atom, PERF_EVENT_IOC_DISABLE, 0);
    control(core, PERF_EVENT_IOC_DISABLE, 0);
    struct reading on_core = read_group(core);
    assert_true(on_core.running + read_group(atom).running <= on_core.enabled);
}
