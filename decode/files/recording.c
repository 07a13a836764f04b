#include "decode/files/recording.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "decode/base/util.h"
#include "decode/files/builder.h"
#include "decode/files/perf_format.h"

#define MAX_DAMAGE_NOTES 5
#define MAX_NOTES 50

static bool starts_with(const struct pta_input *input, const char *magic)
{
    return input->size >= strlen(magic) && memcmp(input->bytes, magic, strlen(magic)) == 0;
}

static int read_input(struct pta_builder *builder, const struct pta_input *input,
                      struct pta_error *error)
{
    const struct pta_recording_options *options = builder->options;
    bool is_perf = starts_with(input, PTA_PERF_MAGIC);
    bool has_raw_options = options->elves.count || options->sidebands.count;
    if (!input->size)
        return pta_fail(error, ENODATA, "copy or record it again", "%s is empty", input->name);
    if (is_perf && has_raw_options)
        return pta_fail(error, EINVAL, "use --symfs to say where its files are",
                        "--elf and --sideband are for raw traces, but %s is a perf.data",
                        input->name);
    if (is_perf || (options->sidebands.count && !options->elves.count))
        builder->recording->symfs = options->symfs;
    if (is_perf)
        return pta_read_perf_file(builder, input, error);
    /* A ring's oldest packet is cut, so raw bytes may start with anything. */
    if (!has_raw_options && pta_is_lldb_bundle(input))
        return pta_read_lldb_bundle(builder, input, error);
    return pta_read_raw_trace(builder, input, error);
}

int pta_recording_read(struct pta_recording *recording, const struct pta_input *input,
                       const struct pta_recording_options *options, struct pta_error *error)
{
    *recording = (struct pta_recording){ .spill.folder = options->spool_folder,
                                         .jobs = (unsigned)pta_max(options->jobs, 1),
                                         .progress = options->progress,
                                         .tape.file = *input,
                                         .notes_lock = PTHREAD_MUTEX_INITIALIZER };
    struct pta_builder builder = { .recording = recording, .options = options };
    pta_builder_adopt(&builder, input);
    int result = builder.failed ? pta_fail_memory(error) : read_input(&builder, input, error);
    if (result == 0)
        result = pta_builder_finish(&builder, input->name, error);
    pta_builder_free(&builder);
    return result;
}

int pta_recording_open(struct pta_recording *recording, const struct pta_recording_options *options,
                       struct pta_error *error)
{
    /* LLDB saves a folder, and so does `perf record --kcore`. */
    static const char *const members[] = { "trace.json", "data", "perf.data" };
    char inside[PATH_MAX];
    const char *path = options->path;
    for (size_t i = 0; i < PTA_COUNT(members) && path == options->path && path[0]; i++) {
        int length = snprintf(inside, sizeof inside, "%s/%s", options->path, members[i]);
        if (length < PATH_MAX && access(inside, F_OK) == 0)
            path = inside;
    }
    *recording = (struct pta_recording){ 0 };
    struct pta_input input;
    int result = pta_input_open(&input, path, options->spool_folder, error);
    return result < 0 ? result : pta_recording_read(recording, &input, options, error);
}

static void free_process(struct pta_spill *spill, struct pta_recorded_process *process)
{
    for (struct pta_recorded_thread *thread = process->first_thread, *next; thread; thread = next) {
        next = thread->next;
        pta_spill_free(spill, &thread->slices);
        pta_spill_free(spill, &thread->samples);
        pta_spill_free(spill, &thread->off_cpu);
        pta_spill_release(spill, thread, sizeof *thread);
    }
    pta_spill_free(spill, &process->mappings);
    pta_spill_release(spill, process, sizeof *process);
}

void pta_recording_close(struct pta_recording *recording)
{
    pta_array_each (process, &recording->processes)
        free_process(&recording->spill, *process);
    pta_array_each (event, &recording->events)
        pta_spill_release(&recording->spill, *event, sizeof **event);
    pta_array_each (input, &recording->inputs)
        pta_input_close(input);
    pta_spill_free(&recording->spill, &recording->processes);
    pta_spill_free(&recording->spill, &recording->events);
    pta_array_free(&recording->inputs);
    pta_spill_free(&recording->spill, &recording->tape.extents);
    pta_array_free(&recording->notes);
    pta_pool_free(&recording->paths);
    pta_spill_close(&recording->spill);
}

struct pta_pager pta_recording_pager(const struct pta_recording *recording, unsigned granules)
{
    /* Dropping pages would wipe memory that no file backs. */
    bool is_mapped = recording->inputs.count && recording->inputs.items->region;
    return (struct pta_pager){ .capacity = is_mapped ? granules : 0 };
}

static bool is_wanted(const struct pta_recorded_thread *thread, const struct pta_query *query)
{
    return (thread->has_trace || thread->has_profile) &&
           (!query->tid || query->tid == thread->tid) &&
           (!query->pid || query->pid == thread->process->pid);
}

const struct pta_recorded_thread *pta_next_thread(const struct pta_recording *recording,
                                                  const struct pta_query *query,
                                                  struct pta_thread_walk *walk)
{
    do {
        if (walk->thread && walk->thread->next)
            walk->thread = walk->thread->next;
        else if (walk->process < recording->processes.count)
            walk->thread = recording->processes.items[walk->process++]->first_thread;
        else
            return walk->thread = NULL;
    } while (!walk->thread || !is_wanted(walk->thread, query));
    return walk->thread;
}

void pta_recording_note(struct pta_recording *recording, const struct pta_error *note)
{
    pthread_mutex_lock(&recording->notes_lock);
    bool is_dropped = recording->notes.count == MAX_NOTES;
    pta_array_each (known, &recording->notes)
        is_dropped = is_dropped || strcmp(known->cause, note->cause) == 0;
    struct pta_error *kept = is_dropped ? NULL : pta_array_push(&recording->notes);
    if (kept)
        *kept = *note;
    pthread_mutex_unlock(&recording->notes_lock);
}

void pta_recording_note_modules(struct pta_recording *recording, const struct pta_modules *modules)
{
    const struct pta_error *problem;
    for (size_t i = 0; (problem = pta_modules_problem(modules, i)); i++)
        pta_recording_note(recording, problem);
}

void pta_recording_damage(struct pta_recording *recording, const char *name, uint64_t offset,
                          const char *what)
{
    struct pta_error note;
    if (++recording->damage_count <= MAX_DAMAGE_NOTES)
        pta_fail(&note, EBADMSG, "what can be decoded is shown, with gaps",
                 "%s, offset %" PRIu64 " (%#" PRIx64 "): %s", name, offset, offset, what);
    else
        pta_fail(&note, EBADMSG, "", "further places like these are not listed");
    pta_recording_note(recording, &note);
}

const char *pta_recording_locate(const struct pta_recording *recording, uint64_t position,
                                 uint64_t *offset)
{
    position = pta_min(position, recording->tape.size - 1);
    const uint8_t *byte =
        recording->tape.size ? pta_tape_address(&recording->tape, position) : NULL;
    pta_array_each (input, &recording->inputs)
        if ((*offset = (uintptr_t)byte - (uintptr_t)input->bytes) < input->size)
            return input->name;
    *offset = position;
    return "the trace";
}

void pta_recording_bad_trace(struct pta_recording *recording, uint64_t position, const char *what)
{
    uint64_t offset;
    const char *name = pta_recording_locate(recording, position, &offset);
    pta_recording_damage(recording, name, offset, what);
}
