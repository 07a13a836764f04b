#include "tests/programs/model/perf.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

const char *pmu_file(const char *path)
{
    static char text[256];
    snprintf(text, sizeof text, "/sys/bus/event_source/devices/%s", path);
    int fd = open(text, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    text[length > 0 ? length - 1 : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

uint64_t pmu_number(const char *path, int base)
{
    return strtoull(pmu_file(path), NULL, base);
}

struct perf_event_attr software_attr(uint64_t config)
{
    return (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
                                     .size = sizeof(struct perf_event_attr),
                                     .config = config,
                                     .exclude_kernel = 1 };
}

struct perf_event_attr pt_attr(uint64_t config)
{
    struct perf_event_attr attr = software_attr(config);
    attr.type = (uint32_t)pmu_number("intel_pt/type", 10);
    attr.disabled = 1;
    return attr;
}

int open_on(struct perf_event_attr attr, int tid, int cpu, int group)
{
    int fd = (int)syscall(SYS_perf_event_open, &attr, tid, cpu, group, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int open_self(struct perf_event_attr attr)
{
    return open_on(attr, 0, -1, -1);
}

struct mapped map_data(int fd, size_t size)
{
    assert_in_range(fd, 0, INT32_MAX);
    struct mapped event = { .fd = fd,
                            .page = mmap(NULL, PAGE + size, READ_WRITE, MAP_SHARED, fd, 0) };
    assert_ptr_not_equal(event.page, MAP_FAILED);
    return event;
}

int map_aux(struct mapped *event, size_t size, int protection)
{
    event->page->aux_offset = event->page->data_offset + event->page->data_size;
    event->page->aux_size = size;
    void *aux = mmap(NULL, size, protection, MAP_SHARED, event->fd, (off_t)event->page->aux_offset);
    if (aux == MAP_FAILED)
        return -errno;
    event->aux = aux;
    return 0;
}

void close_mapped(struct mapped event)
{
    if (event.aux)
        munmap(event.aux, event.page->aux_size);
    munmap(event.page, PAGE + event.page->data_size);
    close(event.fd);
}

void control(int fd, unsigned long request, uintptr_t argument)
{
    assert_int_equal(ioctl(fd, request, argument), 0);
}

short poll_now(int fd)
{
    struct pollfd entry = { .fd = fd, .events = POLLIN };
    assert_in_range(poll(&entry, 1, 0), 0, 1);
    return entry.revents;
}

static void copy_out(const struct perf_event_mmap_page *page, void *to, size_t size)
{
    const uint8_t *data = (const uint8_t *)page + page->data_offset;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = data[(page->data_tail + i) & (page->data_size - 1)];
}

bool next_record(struct mapped event, uint32_t type, struct record *record)
{
    while (event.page->data_tail < event.page->data_head) {
        copy_out(event.page, record, sizeof record->header);
        assert_in_range(record->header.size, sizeof record->header, sizeof *record);
        copy_out(event.page, record, record->header.size);
        event.page->data_tail += record->header.size;
        if (record->header.type == type)
            return true;
    }
    return false;
}

uint64_t page_time(const struct perf_event_mmap_page *page, uint64_t tsc)
{
    return page->time_zero +
           (uint64_t)((unsigned __int128)tsc * page->time_mult >> page->time_shift);
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    worker->tid = gettid();
    sem_post(&worker->started);
    sem_wait(&worker->go);
    worker->job(worker->amount);
    return NULL;
}

void worker_start(struct worker *worker, void (*job)(unsigned), unsigned amount)
{
    *worker = (struct worker){ .job = job, .amount = amount };
    sem_init(&worker->started, 0, 0);
    sem_init(&worker->go, 0, 0);
    assert_int_equal(pthread_create(&worker->thread, NULL, run_worker, worker), 0);
    sem_wait(&worker->started);
}

void worker_finish(struct worker *worker)
{
    sem_post(&worker->go);
    pthread_join(worker->thread, NULL);
}
