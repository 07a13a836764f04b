/* Goes through a recording's records in time order, to learn who ran what, where and when. */
#include <string.h>

#include "decode/base/util.h"
#include "decode/files/builder.h"

/* A record, with what every handler wants to know of it. */
struct step {
    struct pta_builder *builder;
    struct pta_perf_record record;
    uint64_t tsc;
    struct pta_lane *cpu_lane; /* NULL unless its CPU has a trace */
};

static struct pta_recorded_thread *thread_of(struct step *step, int32_t pid, int32_t tid)
{
    /* A thread far into its exit has no number any more. */
    return tid < 0 ? NULL : pta_builder_thread(step->builder, pid, tid);
}

/* Turns change when a thread leaves, since the next one's first TSC packet is older than the
 * record of its arrival. */
static void occupy(struct step *step, struct pta_recorded_thread *thread)
{
    struct pta_lane *lane = step->cpu_lane;
    if (!lane || !thread)
        return;
    if (lane->occupant == thread)
        return;
    pta_builder_push(
        step->builder, &lane->turns,
        (struct pta_turn){ lane->occupant ? step->tsc : lane->vacated, step->tsc, thread });
    lane->occupant = thread;
}

static void arrive(struct step *step, struct pta_recorded_thread *thread)
{
    occupy(step, thread);
    if (!thread || thread->tid == 0)
        return;
    if (thread->departed)
        pta_builder_push(
            step->builder, &thread->off_cpu,
            (struct pta_recorded_off_cpu){ thread->departed, step->tsc, thread->preempted });
    thread->departed = 0;
    if (!thread->arrived)
        thread->arrived = step->tsc;
}

static void depart(struct step *step, struct pta_recorded_thread *thread, bool preempted)
{
    occupy(step, thread);
    if (step->cpu_lane) {
        step->cpu_lane->occupant = NULL;
        step->cpu_lane->vacated = step->tsc;
    }
    if (!thread)
        return;
    if (thread->arrived)
        thread->running_ticks += pta_since(step->tsc, thread->arrived);
    thread->arrived = 0;
    thread->departed = step->tsc;
    thread->preempted = preempted;
}

static void on_switch(struct step *step, struct pta_recorded_thread *thread)
{
    const struct pta_perf_record *record = &step->record;
    step->builder->recording->has_switches = true;
    if (!record->context_switch.out) {
        arrive(step, thread);
        return;
    }
    depart(step, thread, record->context_switch.preempted);
    occupy(step,
           thread_of(step, record->context_switch.other_pid, record->context_switch.other_tid));
}

static void on_mmap(struct step *step)
{
    struct pta_builder *builder = step->builder;
    struct pta_mapping mapping = step->record.mmap.mapping;
    if (!step->record.mmap.executable || step->record.pid < 0)
        return;
    uint32_t path = pta_pool_add(&builder->recording->paths, mapping.path, strlen(mapping.path));
    uint64_t listed = pta_map_get(&builder->build_id_index, path);
    if (listed && !mapping.build_id_size) {
        const struct pta_build_id *id = &builder->build_ids.items[listed - 1];
        memcpy(mapping.build_id, id->bytes, sizeof mapping.build_id);
        mapping.build_id_size = id->size;
    }
    mapping.path = pta_builder_resolve(builder, mapping.path);
    mapping.tsc = step->tsc;
    struct pta_recorded_process *process = pta_builder_process(builder, step->record.pid);
    if (process)
        pta_builder_map(builder, process, mapping);
}

static void on_exec(struct step *step, struct pta_recorded_thread *thread)
{
    struct pta_recorded_process *process = thread->process;
    /* The command that perf starts has no past, and its trace begins inside this very exec. */
    if (!process->mappings.count && !process->inheritance.parent)
        return;
    process->since_exec = process->mappings.count;
    process->has_main = false;
    process->has_execed = true;
    if (!step->tsc || !step->builder->recording->config.tsc)
        return;
    pta_builder_push(step->builder, &thread->slices,
                     (struct pta_slice){ .turn_tsc = step->tsc, .kind = PTA_SLICE_EXEC });
    struct pta_lane *lane = step->cpu_lane;
    if (!lane)
        lane = pta_builder_find_lane(step->builder, PTA_PERF_NO_CPU, thread->tid);
    if (!lane)
        return;
    if (!lane->turns.count)
        pta_builder_push(step->builder, &lane->turns, (struct pta_turn){ .thread = thread });
    pta_builder_push(step->builder, &lane->turns,
                     (struct pta_turn){ step->tsc, step->tsc, thread });
    lane->occupant = thread;
}

static void on_comm(struct step *step, struct pta_recorded_thread *thread)
{
    if (!thread)
        return;
    *(char *)mempcpy(thread->name, step->record.comm.name,
                     strnlen(step->record.comm.name, sizeof thread->name - 1)) = '\0';
    if (step->record.comm.exec)
        on_exec(step, thread);
}

static void on_fork(struct step *step)
{
    struct pta_builder *builder = step->builder;
    const struct pta_perf_record *record = &step->record;
    /* perf makes up such records for what was already running. */
    if (!record->time || record->misc & PERF_RECORD_MISC_FORK_EXEC) {
        thread_of(step, record->pid, record->tid);
        return;
    }
    struct pta_recorded_thread *parent =
        thread_of(step, record->task.parent_pid, record->task.parent_tid);
    bool is_process = record->pid != record->task.parent_pid;
    pta_builder_forget(builder, &builder->threads, record->tid);
    if (is_process)
        pta_builder_forget(builder, &builder->processes, record->pid);
    struct pta_recorded_thread *child = thread_of(step, record->pid, record->tid);
    if (!parent || !child)
        return;
    memcpy(child->name, parent->name, sizeof child->name);
    if (!is_process || record->pid < 0)
        return;
    const struct pta_recorded_process *from = parent->process;
    /* A generation that mapped nothing takes no place in the line. */
    child->process->inheritance =
        !from->mappings.count && !from->has_execed
            ? from->inheritance
            : (struct pta_inheritance){ from, from->since_exec, from->mappings.count,
                                        !from->has_execed };
    child->process->has_main = from->has_main;
}

static void on_full_ring(struct step *step)
{
    const struct pta_perf_record *record = &step->record;
    struct pta_lane *lane = step->cpu_lane;
    if (!lane)
        lane = pta_builder_find_lane(step->builder, PTA_PERF_NO_CPU, record->tid);
    if (lane && !step->builder->recording->is_snapshot)
        pta_builder_push(step->builder, &lane->stops, record->aux.offset + record->aux.size);
}

static void apply(struct step *step, const struct pta_pending_record *pending,
                  const struct pta_recorded_event *event)
{
    const struct pta_perf_record *record = &step->record;
    struct pta_recorded_thread *thread =
        record->type == PERF_RECORD_FORK ? NULL : thread_of(step, record->pid, record->tid);
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        on_mmap(step);
        break;
    case PERF_RECORD_COMM:
        on_comm(step, thread);
        break;
    case PERF_RECORD_FORK:
        on_fork(step);
        break;
    case PERF_RECORD_EXIT:
        depart(step, thread, false);
        break;
    case PERF_RECORD_ITRACE_START:
        arrive(step, thread);
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        on_switch(step, thread);
        break;
    case PERF_RECORD_AUX:
        on_full_ring(step);
        break;
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        step->builder->recording->lost_records += record->lost;
        break;
    case PERF_RECORD_SAMPLE:
        if (thread)
            pta_builder_push(step->builder, &thread->samples,
                             (struct pta_recorded_sample){ step->tsc, pending->bytes, event });
        break;
    default:
        break;
    }
}

static int by_time(const void *first, const void *second)
{
    const struct pta_pending_record *a = first, *b = second;
    return pta_compare(a->time, b->time);
}

void pta_builder_replay(struct pta_builder *builder)
{
    builder->failed |= !pta_spill_sort(&builder->recording->spill, &builder->records, by_time);
    struct step step = { .builder = builder };
    struct pta_progress *progress = builder->recording->progress;
    uint64_t done = 0, told = 0;
    pta_progress_begin(progress, "ordering",
                       builder->records.count * sizeof *builder->records.items);
    pta_array_each (pending, &builder->records) {
        pta_progress_advance(progress, &told, done += sizeof *pending);
        const struct pta_recorded_event *event = builder->recording->events.items[pending->event];
        pta_pager_touch(&builder->pager, pending->bytes);
        if (pta_perf_record_parse(&event->layout, pending->bytes, pending->size, &step.record) < 0)
            continue;
        uint32_t cpu = step.record.cpu == PTA_PERF_NO_CPU ? pending->cpu : step.record.cpu;
        step.cpu_lane = cpu == PTA_PERF_NO_CPU ? NULL : pta_builder_find_lane(builder, cpu, 0);
        step.tsc = pta_builder_tsc(builder, step.record.time);
        apply(&step, pending, event);
    }
    builder->recording->last_tsc = step.tsc;
    pta_spill_free(&builder->recording->spill, &builder->records);
}
