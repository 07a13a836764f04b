#include "decode/files/perf_record.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "decode/base/buffer.h"
#include "decode/base/util.h"
#include "decode/files/perf_format.h"

/* Newer than some kernel headers. */
#define FORMAT_LOST (UINT64_C(1) << 4)
#define BRANCH_COUNTERS (UINT64_C(1) << 19)
#define BRANCH_ENTRY_WORDS 3

#define SAMPLE_ID_FIELDS                                                           \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

struct pta_perf_layout pta_perf_layout_of(const struct perf_event_attr *attr)
{
    return (struct pta_perf_layout){ .sample_type = attr->sample_type,
                                     .read_format = attr->read_format,
                                     .branch_sample_type = attr->branch_sample_type,
                                     .sample_regs_user = attr->sample_regs_user,
                                     .sample_id_all = attr->sample_id_all };
}

static size_t count_bits(uint64_t bits)
{
    return (size_t)__builtin_popcountll(bits);
}

static const void *take_words(struct pta_reader *in, uint64_t count, size_t words_each)
{
    /* No record is as long as 64 KiB, and the cap keeps the product from wrapping. */
    return pta_reader_take(in, pta_min(count, UINT16_MAX) * words_each * sizeof(uint64_t));
}

static uint64_t word_if(struct pta_reader *in, uint64_t present)
{
    return present ? pta_reader_u64(in) : 0;
}

static void read_task(struct pta_reader *in, struct pta_perf_record *record)
{
    record->pid = (int32_t)pta_reader_u32(in);
    record->tid = (int32_t)pta_reader_u32(in);
}

/* The run of fields that samples and sample_id share, but for a sample's ADDR inside it. */
static void read_identity(struct pta_reader *in, uint64_t type, struct pta_perf_record *record)
{
    if (type & PERF_SAMPLE_TID)
        read_task(in, record);
    record->time = word_if(in, type & PERF_SAMPLE_TIME);
    word_if(in, type & PERF_SAMPLE_ADDR);
    if (type & PERF_SAMPLE_ID)
        record->id = pta_reader_u64(in);
    word_if(in, type & PERF_SAMPLE_STREAM_ID);
    if (type & PERF_SAMPLE_CPU)
        record->cpu = (uint32_t)pta_reader_u64(in);
}

/* Takes the trailing sample_id off the end of the body. */
static void read_sample_id(struct pta_reader *body, uint64_t sample_type,
                           struct pta_perf_record *record)
{
    uint64_t type = sample_type & SAMPLE_ID_FIELDS;
    size_t size = count_bits(type) * sizeof(uint64_t);
    if (size > (size_t)(body->end - body->at)) {
        body->failed = true;
        return;
    }
    body->end -= size;
    struct pta_reader in = pta_reader_of(body->end, size);
    read_identity(&in, type, record);
    if (type & PERF_SAMPLE_IDENTIFIER)
        record->id = pta_reader_u64(&in);
}

static void skip_counts(struct pta_reader *in, uint64_t format)
{
    uint64_t members = format & PERF_FORMAT_GROUP ? pta_reader_u64(in) : 1;
    uint64_t times = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    take_words(in, count_bits(format & times), 1);
    take_words(in, members, 1 + count_bits(format & (PERF_FORMAT_ID | FORMAT_LOST)));
}

static void skip_branches(struct pta_reader *in, uint64_t branch_type)
{
    uint64_t count = pta_reader_u64(in);
    word_if(in, branch_type & PERF_SAMPLE_BRANCH_HW_INDEX);
    take_words(in, count, BRANCH_ENTRY_WORDS + count_bits(branch_type & BRANCH_COUNTERS));
}

/* Where one of perf's x86 registers goes in a snapshot; -1 for nowhere. */
static int register_slot(int number)
{
    static const int first[] = { PTA_RAX, PTA_RBX, PTA_RCX, PTA_RDX, PTA_RSI,
                                 PTA_RDI, PTA_RBP, PTA_RSP, PTA_RIP };
    if (number <= PERF_REG_X86_IP)
        return first[number];
    if (number >= PERF_REG_X86_R8 && number <= PERF_REG_X86_R15)
        return PTA_R8 + number - PERF_REG_X86_R8;
    return -1;
}

static void read_registers(struct pta_reader *in, uint64_t mask, struct pta_perf_sample *sample)
{
    uint64_t abi = pta_reader_u64(in);
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return;
    uint64_t needed = 1U << PERF_REG_X86_IP | 1U << PERF_REG_X86_SP;
    sample->has_snapshot = abi == PERF_SAMPLE_REGS_ABI_64 && (mask & needed) == needed;
    for (; mask; mask &= mask - 1) {
        int slot = register_slot(__builtin_ctzll(mask));
        uint64_t value = pta_reader_u64(in);
        if (slot >= 0)
            sample->snapshot.registers[slot] = value;
    }
}

static void read_stack(struct pta_reader *in, struct pta_snapshot *snapshot)
{
    uint64_t room = pta_reader_u64(in);
    if (room == 0)
        return;
    snapshot->stack = pta_reader_take(in, room);
    snapshot->stack_size = pta_min(pta_reader_u64(in), room);
}

static void read_sample(struct pta_reader *in, const struct pta_perf_layout *layout,
                        struct pta_perf_record *record)
{
    uint64_t type = layout->sample_type;
    struct pta_perf_sample *sample = &record->sample;
    *sample = (struct pta_perf_sample){ 0 };
    record->id = word_if(in, type & PERF_SAMPLE_IDENTIFIER);
    sample->ip = word_if(in, type & PERF_SAMPLE_IP);
    read_identity(in, type, record);
    sample->period = word_if(in, type & PERF_SAMPLE_PERIOD);
    if (type & PERF_SAMPLE_READ)
        skip_counts(in, layout->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN) {
        sample->callchain_count = pta_reader_u64(in);
        sample->callchain = take_words(in, sample->callchain_count, 1);
    }
    if (type & PERF_SAMPLE_RAW)
        pta_reader_take(in, pta_reader_u32(in));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(in, layout->branch_sample_type);
    if (type & PERF_SAMPLE_REGS_USER)
        read_registers(in, layout->sample_regs_user, sample);
    if (type & PERF_SAMPLE_STACK_USER)
        read_stack(in, &sample->snapshot);
}

static void read_mmap2_details(struct pta_reader *in, struct pta_perf_record *record)
{
    struct pta_mapping *mapping = &record->mmap.mapping;
    if (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        uint8_t size = (uint8_t)pta_reader_u32(in);
        pta_reader_copy(in, mapping->build_id, sizeof mapping->build_id);
        mapping->build_id_size = (uint8_t)pta_min(size, sizeof mapping->build_id);
    } else {
        pta_reader_u64(in); /* device */
        mapping->inode = pta_reader_u64(in);
        pta_reader_u64(in); /* inode generation */
    }
    record->mmap.executable = pta_reader_u32(in) & PROT_EXEC;
    pta_reader_u32(in); /* flags */
}

static void read_mmap(struct pta_reader *in, struct pta_perf_record *record)
{
    struct pta_mapping *mapping = &record->mmap.mapping;
    *mapping = (struct pta_mapping){ 0 };
    read_task(in, record);
    mapping->start = pta_reader_u64(in);
    if (__builtin_add_overflow(mapping->start, pta_reader_u64(in), &mapping->end))
        mapping->end = UINT64_MAX;
    mapping->file_offset = pta_reader_u64(in);
    record->mmap.executable = !(record->misc & PERF_RECORD_MISC_MMAP_DATA);
    if (record->type == PERF_RECORD_MMAP2)
        read_mmap2_details(in, record);
    mapping->path = pta_reader_text(in);
}

static void read_fork_or_exit(struct pta_reader *in, struct pta_perf_record *record)
{
    record->pid = (int32_t)pta_reader_u32(in);
    record->task.parent_pid = (int32_t)pta_reader_u32(in);
    record->tid = (int32_t)pta_reader_u32(in);
    record->task.parent_tid = (int32_t)pta_reader_u32(in);
    uint64_t time = pta_reader_u64(in);
    if (!record->time)
        record->time = time;
}

static void read_switch(struct pta_reader *in, struct pta_perf_record *record)
{
    bool wide = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
    record->context_switch.out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    record->context_switch.preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    record->context_switch.other_pid = wide ? (int32_t)pta_reader_u32(in) : -1;
    record->context_switch.other_tid = wide ? (int32_t)pta_reader_u32(in) : -1;
}

static void read_sideband(struct pta_reader *in, struct pta_perf_record *record)
{
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        read_mmap(in, record);
        break;
    case PERF_RECORD_COMM:
        read_task(in, record);
        record->comm.name = pta_reader_text(in);
        record->comm.exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        read_fork_or_exit(in, record);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        read_switch(in, record);
        break;
    case PERF_RECORD_ITRACE_START:
        read_task(in, record);
        break;
    case PERF_RECORD_AUX:
        record->aux.offset = pta_reader_u64(in);
        record->aux.size = pta_reader_u64(in);
        record->aux.flags = pta_reader_u64(in);
        break;
    case PERF_RECORD_LOST:
        record->id = pta_reader_u64(in);
        record->lost = pta_reader_u64(in);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        record->lost = pta_reader_u64(in);
        break;
    default:
        break;
    }
}

int pta_perf_record_parse(const struct pta_perf_layout *layout, const void *bytes, size_t size,
                          struct pta_perf_record *record)
{
    struct perf_event_header header;
    if (size < sizeof header)
        return -ENODATA;
    memcpy(&header, bytes, sizeof header);
    if (header.size < sizeof header)
        return -EILSEQ;
    if (header.size > size)
        return -ENODATA;

    record->type = header.type;
    record->misc = header.misc;
    record->size = header.size;
    record->pid = record->tid = -1;
    record->cpu = PTA_PERF_NO_CPU;
    record->time = record->id = 0;

    struct pta_reader body = pta_reader_of(bytes, header.size);
    pta_reader_take(&body, sizeof header);
    if (header.type == PERF_RECORD_SAMPLE) {
        read_sample(&body, layout, record);
    } else if (header.type < PTA_RECORD_ATTR) {
        if (layout->sample_id_all)
            read_sample_id(&body, layout->sample_type, record);
        read_sideband(&body, record);
    }
    return body.failed ? -EBADMSG : 0;
}

uint64_t pta_perf_record_id(const struct pta_perf_layout *layout, const void *bytes, size_t size)
{
    struct pta_perf_layout common = {
        .sample_type = layout->sample_type & (PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | SAMPLE_ID_FIELDS),
        .sample_id_all = layout->sample_id_all
    };
    if (common.sample_type & PERF_SAMPLE_IDENTIFIER)
        common.sample_type = PERF_SAMPLE_IDENTIFIER;
    struct pta_perf_record record = { 0 };
    pta_perf_record_parse(&common, bytes, size, &record);
    return record.id;
}
