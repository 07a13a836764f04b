#include "tests/model/tool/records.h"

#include "tests/model/tool/clock.h"
#include "tests/model/tool/counting.h"
#include "tests/model/tool/ring.h"
#include "tests/model/tool/truth.h"

#include <asm/perf_regs.h>
#include <linux/prctl.h>
#include <pub_tool_machine.h>
#include <sys/mman.h>

#define KERNEL_IP 0xffffffff81000000ULL

enum {
    MAX_RECORD_WORDS = 0xffff / 8,
    SMALL_RECORD_WORDS = 16,
    USER_CS = 0x33,
    USER_SS = 0x2b
};

/* A record is built as 64-bit words, of which the first is its header. */
static uint64_t words[MAX_RECORD_WORDS];

static uint64_t pair(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

static uint64_t *add_text(uint64_t *word, const char *text)
{
    size_t length = VG_(strlen)(text);
    word[length / 8] = 0;
    memcpy(word, text, length);
    return word + length / 8 + 1;
}

/* The fields that samples and the trailers of other records share, in the order of both. */
static uint64_t *add_origin(uint64_t *word, const struct event *event, uint64_t type, uint64_t tsc)
{
    if (type & PERF_SAMPLE_TID)
        *word++ = pair(process_id, event->thread->tid);
    if (type & PERF_SAMPLE_TIME)
        *word++ = clock_stamp(&event->attr, tsc);
    if (type & PERF_SAMPLE_ADDR)
        *word++ = event->kind == EVENT_BREAKPOINT ? event->attr.bp_addr : 0;
    if (type & PERF_SAMPLE_ID)
        *word++ = event_original(event)->id;
    if (type & PERF_SAMPLE_STREAM_ID)
        *word++ = event->id;
    if (type & PERF_SAMPLE_CPU)
        *word++ = event->thread->cpu;
    return word;
}

static const struct perf_event_header *seal(uint64_t *start, uint64_t *end,
                                            const struct event *event, uint32_t type, uint16_t misc,
                                            uint64_t tsc)
{
    if (type != PERF_RECORD_SAMPLE && event->attr.sample_id_all) {
        end = add_origin(end, event, event->attr.sample_type & ~(uint64_t)PERF_SAMPLE_ADDR, tsc);
        if (event->attr.sample_type & PERF_SAMPLE_IDENTIFIER)
            *end++ = event_original(event)->id;
    }
    struct perf_event_header *header = (struct perf_event_header *)start;
    *header = (struct perf_event_header){ type, misc, (uint16_t)((end - start) * 8) };
    return header;
}

/* Losses are reported only before the next record that fits. */
static bool submit(struct event *event, uint64_t *end, uint32_t type, uint16_t misc, uint64_t tsc)
{
    struct event *original = event_original(event);
    struct ring *ring = original->ring;
    if (!ring)
        return false;
    const struct perf_event_header *record = seal(words, end, event, type, misc, tsc);
    if (ring->lost) {
        uint64_t report[SMALL_RECORD_WORDS] = { 0, original->id, ring->lost };
        const struct perf_event_header *lost =
            seal(report, report + 3, event, PERF_RECORD_LOST, 0, tsc);
        if (ring_has_room(ring, (uint64_t)lost->size + record->size) && ring_write(ring, lost))
            ring->lost = 0;
    }
    if (!ring->lost && ring_write(ring, record))
        return true;
    ring->lost++;
    original->lost++;
    return false;
}

void records_mmap(struct thread *thread, const NSegment *segment, uint64_t address, uint64_t size)
{
    bool file = segment->kind == SkFileC;
    const char *name = file ? VG_(am_get_filename)(segment) : NULL;
    uint32_t protection = (segment->hasR ? PROT_READ : 0U) | (segment->hasW ? PROT_WRITE : 0U) |
                          (segment->hasX ? PROT_EXEC : 0U);
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        bool wanted = segment->hasX ? event->attr.mmap : event->attr.mmap_data;
        if (!wanted || !event_is_active(event))
            continue;
        uint64_t *word = words + 1;
        *word++ = pair(process_id, thread->tid);
        *word++ = address;
        *word++ = size;
        *word++ = file ? (uint64_t)segment->offset + address - segment->start : address;
        if (event->attr.mmap2) {
            uint64_t device = file ? segment->dev : 0;
            *word++ =
                pair(device >> 8 & 0xfff, (uint32_t)((device & 0xff) | (device >> 12 & 0xfff00)));
            *word++ = file ? segment->ino : 0;
            *word++ = 0;
            *word++ = pair(protection, MAP_PRIVATE);
        }
        submit(event, add_text(word, name ? name : "//anon"),
               event->attr.mmap2 ? PERF_RECORD_MMAP2 : PERF_RECORD_MMAP,
               PERF_RECORD_MISC_USER | (segment->hasX ? 0 : PERF_RECORD_MISC_MMAP_DATA),
               clock_tsc());
    }
}

void records_comm(struct thread *thread, bool exec)
{
    char name[16] = "";
    KERNEL(prctl, PR_GET_NAME, ADDRESS(name));
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        words[1] = pair(process_id, thread->tid);
        if (event->attr.comm && event_is_active(event))
            submit(event, add_text(words + 2, name), PERF_RECORD_COMM,
                   exec ? PERF_RECORD_MISC_COMM_EXEC : 0, clock_tsc());
    }
}

void records_task(struct thread *thread, uint32_t type, uint32_t pid, uint32_t tid)
{
    uint32_t parent = (uint32_t)KERNEL(getppid, 0);
    bool fork = type == PERF_RECORD_FORK;
    for (struct event *event = thread->events; event; event = event->next_in_thread) {
        const struct perf_event_attr *attr = &event->attr;
        if (!(attr->task || attr->comm || attr->mmap || attr->mmap2 || attr->mmap_data) ||
            !event_is_active(event))
            continue;
        uint64_t tsc = clock_tsc();
        words[1] = pair(pid, fork ? process_id : parent);
        words[2] = pair(tid, fork ? thread->tid : parent);
        words[3] = clock_stamp(attr, tsc);
        submit(event, words + 4, type, 0, tsc);
    }
}

void records_switch(struct thread *thread, uint64_t tsc, uint16_t misc)
{
    for (struct event *event = thread->events; event; event = event->next_in_thread)
        if (event->attr.context_switch && event_is_active(event))
            submit(event, words + 1, PERF_RECORD_SWITCH, misc, tsc);
}

void records_itrace_start(struct event *event)
{
    words[1] = pair(process_id, event->thread->tid);
    submit(event, words + 2, PERF_RECORD_ITRACE_START, 0, clock_tsc());
}

void records_aux(struct event *event, uint64_t offset, uint64_t size, uint64_t flags)
{
    words[1] = offset;
    words[2] = size;
    words[3] = flags;
    submit(event, words + 4, PERF_RECORD_AUX, 0, clock_tsc());
}

static uint64_t user_register(const struct thread *thread, int number, uint64_t ip)
{
    enum {
        ALWAYS_SET_FLAGS = 0x202
    };
    static const size_t offsets[] = { GUEST(RAX), GUEST(RBX), GUEST(RCX), GUEST(RDX),
                                      GUEST(RSI), GUEST(RDI), GUEST(RBP), GUEST(RSP) };
    VexGuestAMD64State state;
    switch (number) {
    case PERF_REG_X86_IP:
        return ip;
    case PERF_REG_X86_FLAGS:
        VG_(get_shadow_regs_area)(thread->id, (UChar *)&state, 0, 0, sizeof state);
        return LibVEX_GuestAMD64_get_rflags(&state) | ALWAYS_SET_FLAGS;
    case PERF_REG_X86_CS:
        return USER_CS;
    case PERF_REG_X86_SS:
        return USER_SS;
    default:
        return thread_register(thread, number < PERF_REG_X86_R8
                                           ? offsets[number]
                                           : GUEST(R8) + 8 * (size_t)(number - PERF_REG_X86_R8));
    }
}

static uint64_t *add_stack(uint64_t *word, const struct event *event)
{
    uint64_t sp = thread_register(event->thread, GUEST(RSP));
    uint64_t size =
        MIN(event->attr.sample_stack_user, 8 * (uint64_t)(words + MAX_RECORD_WORDS - word - 2));
    *word++ = size;
    if (!size)
        return word;
    uint64_t copied = 0;
    /* Valgrind's map of a forked child still shows what MADV_DONTFORK took away. */
    while (copied < size && client_can_read(sp + copied, 1) &&
           KERNEL(msync, (sp + copied) / PAGE * PAGE, PAGE, 0) == 0)
        copied = MIN(size, copied + PAGE - (sp + copied) % PAGE);
    memcpy(word, (const void *)sp, copied);
    word += size / 8;
    *word++ = copied;
    return word;
}

void records_sample(struct event *event, uint64_t ip, bool in_kernel)
{
    const struct perf_event_attr *attr = &event->attr;
    struct thread *thread = event->thread;
    uint64_t tsc = clock_tsc(), *word = words + 1;
    if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
        *word++ = event_original(event)->id;
    if (attr->sample_type & PERF_SAMPLE_IP)
        *word++ = in_kernel ? KERNEL_IP : ip;
    word = add_origin(word, event, attr->sample_type, tsc);
    if (attr->sample_type & PERF_SAMPLE_PERIOD)
        *word++ = counting_period(event);
    if (attr->sample_type & PERF_SAMPLE_REGS_USER) {
        *word++ = PERF_SAMPLE_REGS_ABI_64;
        for (int number = 0; number < PERF_REG_X86_64_MAX; number++)
            if (attr->sample_regs_user >> number & 1)
                *word++ = user_register(thread, number, ip);
    }
    if (attr->sample_type & PERF_SAMPLE_STACK_USER)
        word = add_stack(word, event);
    if (!submit(event, word, PERF_RECORD_SAMPLE,
                in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER, tsc))
        return;
    truth_add(thread, TRUTH_SAMPLE, tsc, ip, event_original(event)->id,
              thread_register(thread, GUEST(RSP)));
    struct ring *ring = event_original(event)->ring;
    if (!attr->watermark && attr->wakeup_events && ++ring->unwoken_samples >= attr->wakeup_events) {
        ring->unwoken_samples = 0;
        ring_wake(ring);
    }
}
