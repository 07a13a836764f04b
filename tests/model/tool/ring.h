/* The memory shared with the program: header page, data ring and AUX area. */
#pragma once

#include "tests/model/tool/event.h"

/* The tool has a view of its own, which stays writable whatever the program's protection. */
struct area {
    uint8_t *bytes;
    uint64_t size;
    uint64_t client; /* the program's address for it; 0 once unmapped */
    bool overwrite;
};

struct ring {
    struct event *owner; /* the event that was mapped */
    struct area main, aux;
    struct perf_event_mmap_page *page;
    uint64_t data_size, head, watermark, woken_at, lost;
    uint32_t unwoken_samples;
    bool readable;
    uint64_t aux_head, aux_watermark, aux_woken_at;
    void (*drain)(void); /* a reader inside the model, called in place of a wake-up */
};

/* Checks mmap's arguments, and then makes a ring of the shared memory mapped for them. */
long ring_check_map(const struct event *event, const uint64_t *arguments);
void ring_map(struct event *event, uint64_t address, const uint64_t *arguments);
void rings_after_munmap(uint64_t address, uint64_t size);
void rings_after_fork(void);
long ring_redirect(struct event *event, const struct event *target);

/* A ring that only the model reads. */
void ring_create_private(struct event *event, uint64_t data_size, uint64_t aux_size,
                         void (*drain)(void));
void ring_destroy(struct ring *ring);

/* Returns false if the record does not fit. */
bool ring_write(struct ring *ring, const struct perf_event_header *record);
bool ring_has_room(const struct ring *ring, uint64_t size);
void ring_wake(struct ring *ring);
/* Publishes the owner's count and times in the header page. */
void ring_update_page(struct ring *ring);
