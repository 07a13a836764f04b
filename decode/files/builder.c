#include "decode/files/builder.h"

#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"

#define PAGE_MASK (~UINT64_C(0xfff))

void pta_builder_adopt(struct pta_builder *builder, const struct pta_input *input)
{
    struct pta_recording *recording = builder->recording;
    struct pta_input kept = *input;
    kept.name = pta_builder_keep(builder, input->name);
    if (pta_array_reserve(&recording->inputs, recording->inputs.count + 1)) {
        recording->inputs.items[recording->inputs.count++] = kept;
    } else {
        pta_input_close(&kept);
        builder->failed = true;
    }
    builder->pager.capacity = pta_recording_pager(recording, PTA_PAGER_CAPACITY).capacity;
}

int pta_builder_input(struct pta_builder *builder, const char *path, struct pta_input *input,
                      struct pta_error *error)
{
    int result = pta_input_open(input, path, builder->options->spool_folder, error);
    if (result < 0)
        return result;
    pta_input_close_descriptor(input);
    pta_builder_adopt(builder, input);
    return builder->failed ? pta_fail_memory(error) : 0;
}

/* Zeroed memory, or NULL if there is none or its place in a list could not be reserved. */
static void *allocate(struct pta_builder *builder, bool has_place, size_t size)
{
    void *memory = has_place ? pta_spill_new(&builder->recording->spill, size) : NULL;
    builder->failed |= !memory;
    return memory;
}

static void remember(struct pta_builder *builder, struct pta_directory *directory, uint32_t number,
                     void *thing)
{
    builder->failed |= !pta_directory_put(directory, &builder->recording->spill, number, thing);
}

void pta_builder_forget(struct pta_builder *builder, struct pta_directory *directory,
                        int32_t number)
{
    remember(builder, directory, (uint32_t)number, NULL);
}

struct pta_lane *pta_builder_find_lane(const struct pta_builder *builder, uint32_t cpu, int32_t tid)
{
    return cpu == PTA_PERF_NO_CPU ? pta_directory_get(&builder->thread_lanes, (uint32_t)tid)
                                  : pta_directory_get(&builder->cpu_lanes, cpu);
}

struct pta_lane *pta_builder_lane(struct pta_builder *builder, uint32_t cpu, int32_t tid)
{
    struct pta_lane *lane = pta_builder_find_lane(builder, cpu, tid);
    if (lane)
        return lane;
    bool has_place = pta_spill_room(&builder->recording->spill, &builder->lanes);
    if (!(lane = allocate(builder, has_place, sizeof *lane)))
        return NULL;
    lane->cpu = cpu;
    lane->tid = tid;
    builder->lanes.items[builder->lanes.count++] = lane;
    if (cpu == PTA_PERF_NO_CPU)
        remember(builder, &builder->thread_lanes, (uint32_t)tid, lane);
    else
        remember(builder, &builder->cpu_lanes, cpu, lane);
    return lane;
}

struct pta_recorded_process *pta_builder_process(struct pta_builder *builder, int32_t pid)
{
    struct pta_recording *recording = builder->recording;
    struct pta_recorded_process *process = pta_directory_get(&builder->processes, (uint32_t)pid);
    if (process)
        return process;
    bool has_place = pta_spill_room(&recording->spill, &recording->processes);
    if (!(process = allocate(builder, has_place, sizeof *process)))
        return NULL;
    process->pid = pid;
    recording->processes.items[recording->processes.count++] = process;
    remember(builder, &builder->processes, (uint32_t)pid, process);
    return process;
}

struct pta_recorded_thread *pta_builder_thread(struct pta_builder *builder, int32_t pid,
                                               int32_t tid)
{
    struct pta_recorded_thread *thread = pta_directory_get(&builder->threads, (uint32_t)tid);
    if (thread && (pid == -1 || thread->process->pid == pid))
        return thread;
    struct pta_recorded_process *process = pta_builder_process(builder, pid == -1 ? tid : pid);
    if (!(thread = allocate(builder, process, sizeof *thread)))
        return NULL;
    thread->tid = tid;
    thread->process = process;
    *(process->last_thread ? &process->last_thread->next : &process->first_thread) = thread;
    process->last_thread = thread;
    remember(builder, &builder->threads, (uint32_t)tid, thread);
    return thread;
}

struct pta_recorded_event *pta_builder_event(struct pta_builder *builder,
                                             struct pta_perf_layout layout)
{
    struct pta_recording *recording = builder->recording;
    bool has_place = pta_spill_room(&recording->spill, &recording->events);
    struct pta_recorded_event *event = allocate(builder, has_place, sizeof *event);
    if (event) {
        event->layout = layout;
        recording->events.items[recording->events.count++] = event;
    }
    return event;
}

void pta_builder_add_trace(struct pta_builder *builder, const struct pta_input *input, uint32_t cpu,
                           int32_t tid)
{
    struct pta_lane *lane = pta_builder_lane(builder, cpu, tid);
    if (lane)
        pta_builder_push(builder, &lane->chunks,
                         (struct pta_chunk){ input->bytes, input->size, 0 });
}

const char *pta_builder_keep(struct pta_builder *builder, const char *text)
{
    uint32_t number = pta_pool_add(&builder->recording->paths, text, strlen(text));
    builder->failed |= !number;
    return number ? pta_pool_get(&builder->recording->paths, number)->bytes : "";
}

const char *pta_builder_resolve(struct pta_builder *builder, const char *path)
{
    const char *symfs = builder->options->symfs;
    if (!symfs || builder->recording->symfs || path[0] != '/' || path[1] == '/')
        return pta_builder_keep(builder, path);
    char whole[PATH_MAX], beside[PATH_MAX];
    snprintf(whole, sizeof whole, "%s%s", symfs, path);
    snprintf(beside, sizeof beside, "%s/%s", symfs, basename(path));
    return pta_builder_keep(builder,
                            access(whole, F_OK) == 0 || access(beside, F_OK) != 0 ? whole : beside);
}

void pta_builder_map(struct pta_builder *builder, struct pta_recorded_process *process,
                     struct pta_mapping mapping)
{
    if (mapping.end <= mapping.start)
        return;
    pta_array_each (pinned, &builder->pinned)
        if (mapping.start < pinned->end && pinned->start < mapping.end)
            return;
    /* The kernel maps the program before its loader, and /proc lists it first. */
    bool is_file = mapping.path[0] && mapping.path[0] != '[' && strncmp(mapping.path, "//", 2) != 0;
    mapping.is_main = is_file && !process->has_main;
    process->has_main |= is_file;
    pta_builder_push(builder, &process->mappings, mapping);
}

static int map_segments(struct pta_builder *builder, struct pta_recorded_process *process, Elf *elf,
                        struct pta_mapping mapping, uint64_t bias, bool is_lowest)
{
    int count = 0;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        if (is_lowest)
            bias -= segment.p_vaddr & PAGE_MASK;
        is_lowest = false;
        if (!(segment.p_flags & PF_X))
            continue;
        mapping.start = bias + (segment.p_vaddr & PAGE_MASK);
        mapping.end = bias + segment.p_vaddr + segment.p_filesz;
        mapping.file_offset = segment.p_offset & PAGE_MASK;
        pta_builder_map(builder, process, mapping);
        count++;
    }
    return count;
}

int pta_builder_map_elf(struct pta_builder *builder, struct pta_recorded_process *process,
                        const struct pta_mapping *file, uint64_t address, bool is_lowest,
                        struct pta_error *error)
{
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return pta_fail(error, errno, "put the traced file there, or correct its path",
                        "can't open %s: %s", file->path, pta_errno_text(errno));
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    int count = elf ? map_segments(builder, process, elf, *file, address, is_lowest) : 0;
    elf_end(elf);
    close(fd);
    return count ? 0
                 : pta_fail(error, ENOEXEC, "name the executable or library that was traced",
                            "%s is not an ELF file with code", file->path);
}

void pta_builder_set_time(struct pta_builder *builder, uint64_t shift, uint64_t mult, uint64_t zero)
{
    if (shift < 64 && mult > 0 && mult <= UINT32_MAX)
        builder->time = (struct pta_perf_time){ zero, (uint32_t)mult, (uint32_t)shift };
}

uint64_t pta_builder_tsc(const struct pta_builder *builder, uint64_t perf_time)
{
    if (!perf_time || perf_time == UINT64_MAX || !builder->time.mult)
        return 0;
    return pta_perf_time_to_tsc(&builder->time, perf_time) + builder->options->tsc_offset;
}

void pta_builder_free(struct pta_builder *builder)
{
    struct pta_spill *spill = &builder->recording->spill;
    pta_array_each (lane, &builder->lanes) {
        pta_spill_free(spill, &(*lane)->chunks);
        pta_spill_free(spill, &(*lane)->stops);
        pta_spill_free(spill, &(*lane)->turns);
        pta_spill_free(spill, &(*lane)->segments);
        pta_spill_release(spill, *lane, sizeof **lane);
    }
    pta_pager_release(&builder->pager);
    pta_spill_free(spill, &builder->lanes);
    pta_spill_free(spill, &builder->records);
    pta_spill_free(spill, &builder->pinned);
    pta_spill_free(spill, &builder->build_ids);
    pta_directory_free(&builder->cpu_lanes, spill);
    pta_directory_free(&builder->thread_lanes, spill);
    pta_directory_free(&builder->threads, spill);
    pta_directory_free(&builder->processes, spill);
    pta_map_free(&builder->build_id_index);
}
