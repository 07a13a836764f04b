#include "tests/model/tool/ring.h"

#include "tests/model/tool/aux.h"
#include "tests/model/tool/clock.h"
#include "tests/model/tool/counters.h"
#include "tests/model/tool/descriptor.h"

#include <sys/mman.h>

static uint64_t locked_bytes;

static uint64_t whole_pages(uint64_t size)
{
    return (size + PAGE - 1) & ~(PAGE - 1);
}

static bool is_power_of_two_or_zero(uint64_t value)
{
    return (value & (value - 1)) == 0;
}

static long check_aux(const struct event *event, uint64_t size, uint64_t offset)
{
    const struct ring *ring = event->ring;
    if (!ring || offset != ring->page->aux_offset || size != ring->page->aux_size ||
        offset < ring->main.size || !is_power_of_two_or_zero(size))
        return -EINVAL;
    if (ring->aux.bytes)
        return not_modelled("mapping an AUX area twice");
    return event->pt ? 0 : -EOPNOTSUPP;
}

static long check_data(const struct event *event, uint64_t size)
{
    if (!is_power_of_two_or_zero(size - PAGE) || (event->ring && event->ring->main.size != size))
        return -EINVAL;
    return event->ring ? not_modelled("mapping a ring twice") : 0;
}

long ring_check_map(const struct event *event, const uint64_t *arguments)
{
    uint64_t size = whole_pages(arguments[1]), offset = arguments[5];
    if (!size || offset % PAGE || !(arguments[3] & MAP_SHARED) ||
        (event->cpu < 0 && event->attr.inherit))
        return -EINVAL;
    if (event->descriptor.opener != process_id)
        return not_modelled("mapping the event of a parent process");
    long error = offset ? check_aux(event, size, offset) : check_data(event, size);
    return error ? error : locked_bytes + size > settings.locked_memory ? -EPERM : 0;
}

void ring_update_page(struct ring *ring)
{
    const struct event *event = ring->owner;
    struct perf_event_mmap_page *page = ring->page;
    page->lock += 2;
    page->index = page->cap_user_rdpmc ? event->counter.index : 0;
    page->offset = (int64_t)(page->index ? COUNTER_BIAS : event->tally.count);
    page->time_enabled = event->tally.enabled_ns;
    page->time_running = event->tally.running_ns;
    if (page->cap_user_time)
        page->time_offset = -clock_ns(clock_tsc());
}

static void describe_in_page(struct ring *ring)
{
    const struct event *event = ring->owner;
    struct perf_event_mmap_page *page = ring->page;
    page->size = offsetof(struct perf_event_mmap_page, __reserved);
    page->data_offset = PAGE;
    page->data_size = ring->data_size;
    page->cap_bit0_is_deprecated = 1;
    page->cap_user_rdpmc = event->kind == EVENT_COUNTER && !settings.no_rdpmc;
    page->pmc_width = COUNTER_WIDTH;
    if (!settings.no_time_caps) {
        page->cap_user_time = 1;
        page->cap_user_time_zero = !event->attr.use_clockid;
        page->time_mult = model_clock.mult;
        page->time_shift = CLOCK_SHIFT;
        page->time_zero = event->attr.use_clockid ? 0 : model_clock.zero;
    }
    ring_update_page(ring);
}

static void create(struct event *event, struct area main)
{
    struct ring *ring = allocate(sizeof *ring);
    *ring = (struct ring){
        .owner = event, .main = main, .page = (void *)main.bytes, .data_size = main.size - PAGE
    };
    uint64_t asked = event->attr.watermark ? MIN(event->attr.wakeup_watermark, ring->data_size) : 0;
    ring->watermark = asked ? asked : ring->data_size / 2;
    event->ring = ring;
    describe_in_page(ring);
}

static void add_aux(struct event *event, struct area aux)
{
    struct ring *ring = event->ring;
    ring->aux = aux;
    ring->aux_head = ring->aux_woken_at = 0;
    ring->aux_watermark = event->attr.aux_watermark && !aux.overwrite
                              ? MIN(event->attr.aux_watermark, aux.size)
                              : aux.size / 2;
}

static uint8_t *checked_mapping(long address)
{
    tl_assert2(address > 0, "cannot map a ring: errno %ld", -address);
    return (uint8_t *)address;
}

void ring_map(struct event *event, uint64_t address, const uint64_t *arguments)
{
    uint64_t size = whole_pages(arguments[1]);
    bool is_aux = arguments[5] != 0, writable = arguments[2] & PROT_WRITE;
    struct area area = { checked_mapping(KERNEL(mremap, address, 0, size, MREMAP_MAYMOVE)), size,
                         address, !writable };
    KERNEL(madvise, address, size, MADV_DONTFORK);
    KERNEL(madvise, ADDRESS(area.bytes), size, MADV_DONTFORK);
    uint64_t open_bytes = writable && !is_aux ? PAGE : 0;
    KERNEL(mprotect, address + open_bytes, size - open_bytes, PROT_READ);
    locked_bytes += size;
    if (is_aux)
        add_aux(event, area);
    else
        create(event, area);
}

static struct area private_area(uint64_t size)
{
    long address =
        KERNEL(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1ULL);
    return (struct area){ .bytes = checked_mapping(address), .size = size };
}

void ring_create_private(struct event *event, uint64_t data_size, uint64_t aux_size,
                         void (*drain)(void))
{
    create(event, private_area(PAGE + data_size));
    add_aux(event, private_area(aux_size));
    event->ring->drain = drain;
    locked_bytes += PAGE + data_size + aux_size;
}

static void release(struct area *area)
{
    if (area->bytes)
        KERNEL(munmap, ADDRESS(area->bytes), area->size);
    locked_bytes -= area->size;
    *area = (struct area){ 0 };
}

void ring_destroy(struct ring *ring)
{
    for (struct event *event = opened_events; event; event = event->next_opened) {
        if (event->ring == ring) {
            event->ring = NULL;
            descriptor_notify(event);
        }
    }
    release(&ring->aux);
    release(&ring->main);
    event_release_if_unused(ring->owner);
    VG_(free)(ring);
}

void rings_after_munmap(uint64_t address, uint64_t size)
{
    for (struct event *event = opened_events, *next; event; event = next) {
        next = event->next_opened;
        struct ring *ring = event->ring;
        if (!ring || ring->owner != event || ring->drain)
            continue;
        if (ring->aux.client && ring->aux.client - address < size) {
            aux_stop_writers(ring);
            release(&ring->aux);
        }
        if (ring->main.client - address < size)
            ring->main.client = 0;
        if (!ring->main.client && !ring->aux.client)
            ring_destroy(ring);
    }
}

void rings_after_fork(void)
{
    locked_bytes = 0;
}

long ring_redirect(struct event *event, const struct event *target)
{
    if (target) {
        bool same_clock = event->attr.use_clockid == target->attr.use_clockid &&
                          (!event->attr.use_clockid || event->attr.clockid == target->attr.clockid);
        if (target == event || !target->ring || target->cpu != event->cpu ||
            (event->cpu < 0 && target->thread != event->thread && target->thread &&
             event->thread) ||
            !same_clock)
            return -EINVAL;
    }
    if (event->ring && event->ring->owner == event)
        return -EINVAL;
    event->ring = target ? target->ring : NULL;
    return 0;
}

bool ring_has_room(const struct ring *ring, uint64_t size)
{
    uint64_t used = ring->main.overwrite ? 0 : ring->head - ring->page->data_tail;
    return used < ring->data_size && size < ring->data_size - used;
}

bool ring_write(struct ring *ring, const struct perf_event_header *record)
{
    if (!ring_has_room(ring, record->size))
        return false;
    uint8_t *data = ring->main.bytes + PAGE;
    uint64_t offset = ring->head % ring->data_size;
    uint64_t first = MIN(record->size, ring->data_size - offset);
    memcpy(data + offset, record, first);
    memcpy(data, (const uint8_t *)record + first, record->size - first);
    ring->page->data_head = ring->head += record->size;
    if (ring->head - ring->woken_at > ring->watermark) {
        ring->woken_at += ring->watermark;
        ring_wake(ring);
    }
    return true;
}

void ring_wake(struct ring *ring)
{
    if (ring->drain) {
        ring->drain();
        return;
    }
    ring->readable = true;
    for (struct event *event = opened_events; event; event = event->next_opened)
        if (event->ring == ring)
            descriptor_notify(event);
}
