/* What opening and mapping accept and refuse. */
#include "tests/programs/model/perf.h"
#include "tests/programs/model/workload.h"

#include <sys/syscall.h>
#include <sys/wait.h>

static int try_open(struct perf_event_attr attr)
{
    int fd = open_self(attr);
    return fd < 0 ? fd : close(fd);
}

CHECK(device_refuses_configs_beyond_its_caps)
{
    static const uint64_t invalid[] = { 1 << 2,           1 << 13,    1 << 4,
                                        1 << 5,           1ULL << 31, 1ULL << 55,
                                        1 << 9 | 1 << 14, 6 << 24,    1 << 1 | 6 << 19 };
    assert_string_equal(pmu_file("intel_pt/caps/mtc_periods"), "249");
    for (size_t i = 0; i < sizeof invalid / sizeof *invalid; i++)
        assert_int_equal(try_open(pt_attr(invalid[i])), -EINVAL);
    assert_int_equal(try_open(pt_attr(PT_MAGIC_TRACE | 1 << 12 | 1 << 5)), 0);
}

CHECK(broadwell_has_neither_timing_packets_nor_filters)
{
    assert_string_equal(pmu_file("intel_pt/caps/num_address_ranges"), "");
    assert_int_equal(try_open(pt_attr(PT_PERF_DEFAULT)), -EINVAL);
    assert_int_equal(try_open(pt_attr(1)), -EINVAL);
    assert_int_equal(try_open(pt_attr(PT_BRANCHES_AND_TSC)), 0);
}

CHECK(device_refuses_dead_threads_and_unknown_attributes)
{
    struct worker worker;
    worker_start(&worker, spin, 1);
    worker_finish(&worker);
    /* The model learns of the end a moment after pthread_join may return. */
    for (int fd; (fd = open_on(pt_attr(0), worker.tid, -1, -1)) != -ESRCH; usleep(1000))
        assert_int_equal(close(fd), 0);

    struct {
        struct perf_event_attr attr;
        uint64_t unknown[8];
    } larger = { pt_attr(0), { [7] = 1 } };
    larger.attr.size = sizeof larger;
    assert_int_equal(syscall(SYS_perf_event_open, &larger, 0, -1, -1, 0), -1);
    assert_int_equal(errno, E2BIG);
}

CHECK(device_is_busy_until_the_last_descriptor_and_mapping_go)
{
    struct mapped event = map_data(open_self(pt_attr(0)), PAGE);
    int copy = dup(event.fd);
    close(event.fd);
    assert_int_equal(try_open(pt_attr(0)), -EBUSY);
    close(copy);
    assert_int_equal(try_open(pt_attr(0)), -EBUSY);
    munmap(event.page, 2 * PAGE);
    assert_int_equal(try_open(pt_attr(0)), 0);
}

CHECK(device_gives_a_forked_child_descriptors_but_no_mappings)
{
    int to_child[2], to_parent[2];
    assert_int_equal(pipe(to_child) | pipe(to_parent), 0);
    struct mapped event = map_data(open_self(pt_attr(0)), PAGE);
    assert_int_equal(map_aux(&event, 1024 * KIB, READ_WRITE), 0);
    char byte = 0;
    if (fork() == 0) {
        bool unmapped = msync(event.page, PAGE, MS_ASYNC) != 0;
        bool enabled = ioctl(event.fd, PERF_EVENT_IOC_ENABLE, 0) == 0;
        _exit(write(to_parent[1], &byte, 1) == 1 && read(to_child[0], &byte, 1) == 1 && unmapped &&
                      enabled
                  ? 0
                  : 1);
    }
    assert_int_equal(read(to_parent[0], &byte, 1), 1);
    control(event.fd, PERF_EVENT_IOC_DISABLE, 0);
    assert_true(event.page->aux_head > 0);
    close_mapped(event);
    assert_int_equal(try_open(pt_attr(0)), -EBUSY);
    assert_int_equal(write(to_child[1], &byte, 1), 1);
    int status;
    wait(&status);
    assert_int_equal(status, 0);
    assert_int_equal(try_open(pt_attr(0)), 0);
}

static int try_map(int fd, size_t size, size_t offset)
{
    return mmap(NULL, size, READ_WRITE, MAP_SHARED, fd, (off_t)offset) == MAP_FAILED ? -errno : 0;
}

CHECK(device_checks_the_order_and_sizes_of_mappings)
{
    int fd = open_self(pt_attr(0));
    assert_int_equal(try_map(fd, 4 * PAGE, 2 * PAGE), -EINVAL);
    assert_int_equal(try_map(fd, 4 * PAGE, 0), -EINVAL);
    struct mapped event = map_data(fd, PAGE);
    assert_int_equal(map_aux(&event, 3 * PAGE, READ_WRITE), -EINVAL);
    assert_int_equal(try_map(fd, 4 * PAGE, 2 * PAGE), -EINVAL);
    assert_int_equal(map_aux(&event, 4 * PAGE, READ_WRITE), 0);
    close_mapped(event);

    struct perf_event_attr inheriting = pt_attr(0);
    inheriting.inherit = 1;
    fd = open_self(inheriting);
    assert_int_equal(try_map(fd, 2 * PAGE, 0), -EINVAL);
    close(fd);
}

/* Needs --unprivileged --locked-memory 1M. */
CHECK(limits_bind_an_unprivileged_user)
{
    struct perf_event_attr kernel = pt_attr(0);
    kernel.exclude_kernel = 0;
    assert_int_equal(try_open(kernel), -EACCES);

    struct worker worker;
    worker_start(&worker, spin, 1);
    struct mapped first = map_data(open_self(pt_attr(0)), PAGE);
    struct mapped second = map_data(open_on(pt_attr(0), worker.tid, -1, -1), PAGE);
    assert_int_equal(map_aux(&first, 512 * KIB, PROT_READ), 0);
    assert_int_equal(map_aux(&second, 512 * KIB, PROT_READ), -EPERM);
    close_mapped(first);
    assert_int_equal(map_aux(&second, 512 * KIB, PROT_READ), 0);
    worker_finish(&worker);
}
