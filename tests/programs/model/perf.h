/* The client's side of perf_event_open. It shares no code with the agent or the model. */
#pragma once

#include "tests/programs/model/checks.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096UL
#define KIB 1024UL
#define PT_BRANCHES_AND_TSC 0x2401ULL
#define PT_PERF_DEFAULT 0x300e601ULL
#define PT_MAGIC_TRACE 0x3082603ULL
#define READ_WRITE (PROT_READ | PROT_WRITE)

struct mapped {
    int fd;
    struct perf_event_mmap_page *page;
    uint8_t *aux;
};

struct record {
    struct perf_event_header header;
    uint64_t words[1024];
};

/* A file below /sys/bus/event_source/devices, valid until the next call; "" if absent. */
const char *pmu_file(const char *path);
uint64_t pmu_number(const char *path, int base);

struct perf_event_attr pt_attr(uint64_t config);
struct perf_event_attr software_attr(uint64_t config);
/* These return a negative errno for failure. */
int open_on(struct perf_event_attr attr, int tid, int cpu, int group);
int open_self(struct perf_event_attr attr);
int map_aux(struct mapped *event, size_t size, int protection);

struct mapped map_data(int fd, size_t size);
void close_mapped(struct mapped event);
void control(int fd, unsigned long request, uintptr_t argument);
short poll_now(int fd);
/* Consumes records up to and including the next one of this type. */
bool next_record(struct mapped event, uint32_t type, struct record *record);
uint64_t page_time(const struct perf_event_mmap_page *page, uint64_t tsc);

/* A thread that waits to be told to run `job`, and then ends. */
struct worker {
    pthread_t thread;
    int tid;
    sem_t started, go;
    void (*job)(unsigned);
    unsigned amount;
};

void worker_start(struct worker *worker, void (*job)(unsigned), unsigned amount);
void worker_finish(struct worker *worker);
