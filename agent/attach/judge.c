#include "agent/attach/judge.h"

#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <linux/rseq.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/attach/waits.h"
#include "decode/base/util.h"
#include "decode/symbols/maps.h"
#include "decode/unwind/unwind.h"

#define MAX_FRAMES 1024
#define STACK_COPY (256 * PTA_KIB)
#define LATEST UINT64_MAX
#define ENDBR_LENGTH 4

enum owner {
    OWNER_PROGRAM, /* or any library that the others don't name */
    OWNER_LIBC,
    OWNER_LOADER,
    OWNER_ALLOCATOR,
    OWNER_PROGRAM_WITH_ALLOCATOR,
};

struct area {
    uint64_t start, end;
    enum owner owner;
    bool is_main_stack, is_heap;
};

struct landmark {
    uint64_t address;
    enum owner owner;
};

struct pta_judge {
    const struct pta_target *target;
    struct pta_gadgets gadgets;
    uint64_t coroutine_end;    /* where makecontext's functions return to, or 0 */
    uint64_t main_stack_limit; /* in bytes */
    PTA_ARRAY(struct landmark) landmarks;
    PTA_ARRAY(struct area) areas;
    struct pta_catalog catalog;
    struct pta_modules *modules;
    struct pta_space *space;
    struct pta_unwinder *unwinder;
    char stack[STACK_COPY];
};

/* Parts of the names of functions that hold an allocator's locks, or ones that fork takes. */
static const char *const allocator_words[] = {
    "alloc",  "free",         "memalign",        "arena", "tcache",
    "extent", "operator new", "operator delete", NULL
};
static const char *const libc_words[] = { "alloc", "free",           "memalign",        "fork",
                                          "exit",  "pthread_create", "dl_iterate_phdr", "flush_all",
                                          NULL };
/* These hold the list of threads, which pthread_create needs, across a getpid for each thread. */
static const char *const identity_words[] = { "setuid",    "seteuid", "setreuid", "setresuid",
                                              "setgid",    "setegid", "setregid", "setresgid",
                                              "setgroups", NULL };

/* A replaced file is still reached through map_files, which takes privilege, or through exe. */
static struct pta_proc_path path_of(pid_t id, const struct pta_mapping *mapping)
{
    /* In a chroot, the mapping's path starts with that of the root. */
    char root[PATH_MAX];
    ssize_t length = readlink(pta_proc_path(id, "root").text, root, sizeof root);
    bool is_under_root = length > 1 && strncmp(mapping->path, root, (size_t)length) == 0;
    struct pta_proc_path paths[] = {
        pta_proc_path(id, "root%s", mapping->path + (is_under_root ? length : 0)),
        pta_proc_path(id, "exe"),
        pta_proc_path(id, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end),
    };
    struct stat status;
    for (size_t i = 0; i < PTA_COUNT(paths); i++)
        if (stat(paths[i].text, &status) == 0 && status.st_ino == mapping->inode)
            return paths[i];
    return paths[0];
}

static int add_area(void *context, const struct pta_maps_line *line)
{
    struct pta_judge *judge = context;
    struct pta_mapping mapping = line->mapping;
    struct area *area = line->writable || line->executable ? pta_array_push(&judge->areas) : NULL;
    if (!area)
        return 0;
    *area = (struct area){ .start = mapping.start,
                           .end = mapping.end,
                           .is_main_stack = strcmp(mapping.path, "[stack]") == 0,
                           .is_heap = strcmp(mapping.path, "[heap]") == 0 };
    if (!line->executable)
        return 0;
    pta_array_each (landmark, &judge->landmarks)
        if (!area->owner && landmark->address >= area->start && landmark->address < area->end)
            area->owner = landmark->owner;
    struct pta_proc_path path;
    if (mapping.inode) {
        path = path_of(judge->target->task.tid, &mapping);
        mapping.path = path.text;
    }
    pta_space_map(judge->space, &mapping);
    return 0;
}

void pta_judge_refresh(struct pta_judge *judge)
{
    judge->areas.count = 0;
    pta_maps_of(judge->target->task.tid, add_area, judge);
}

static void add_landmark(struct pta_judge *judge, uint64_t address, enum owner owner)
{
    struct landmark *landmark = address ? pta_array_push(&judge->landmarks) : NULL;
    if (landmark)
        *landmark = (struct landmark){ address, owner };
}

static void find_landmarks(struct pta_judge *judge)
{
    const struct pta_target *target = judge->target;
    add_landmark(judge, judge->gadgets.signal_return, OWNER_LIBC);
    add_landmark(judge, pta_target_symbol(target, "_dl_allocate_tls"), OWNER_LOADER);
    pta_array_each (object, &target->objects)
        add_landmark(judge, pta_object_symbol(target, object, "calloc"),
                     object == target->objects.items ? OWNER_PROGRAM_WITH_ALLOCATOR
                                                     : OWNER_ALLOCATOR);
}

static uint64_t find_coroutine_end(const struct pta_target *target)
{
    /* mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi */
    static const unsigned char code[] = {
        0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff
    };
    return pta_object_find_code(target, &target->libc, code, sizeof code);
}

/* NULL if it has no name. */
static const char *name_at(struct pta_judge *judge, uint64_t address)
{
    struct pta_symbol symbol;
    pta_space_symbol(judge->space, address, LATEST, &symbol);
    const struct pta_function *function = pta_catalog_function(&judge->catalog, symbol.function);
    return symbol.function && !function->unnamed ? pta_catalog_text(&judge->catalog, function->name)
                                                 : NULL;
}

struct pta_judge *pta_judge_new(const struct pta_target *target, const struct pta_gadgets *gadgets)
{
    struct pta_judge *judge = calloc(1, sizeof *judge);
    if (!judge)
        return NULL;
    judge->target = target;
    judge->gadgets = *gadgets;
    judge->modules = pta_modules_new(&judge->catalog, &(struct pta_modules_options){ 0 });
    judge->space = judge->modules ? pta_space_new(judge->modules, 0) : NULL;
    judge->unwinder = judge->space ? pta_unwinder_new(judge->space) : NULL;
    if (!judge->unwinder) {
        pta_judge_free(judge);
        return NULL;
    }
    judge->coroutine_end = find_coroutine_end(target);
    judge->main_stack_limit = pta_task_stack_limit(&target->task);
    find_landmarks(judge);
    pta_judge_refresh(judge);
    pta_array_each (landmark, &judge->landmarks)
        if (landmark->owner != OWNER_LOADER)
            name_at(judge, landmark->address);
    return judge;
}

void pta_judge_free(struct pta_judge *judge)
{
    if (!judge)
        return;
    pta_unwinder_free(judge->unwinder);
    if (judge->space)
        pta_space_free(judge->space);
    if (judge->modules)
        pta_modules_free(judge->modules);
    pta_catalog_free(&judge->catalog);
    pta_array_free(&judge->landmarks);
    pta_array_free(&judge->areas);
    free(judge);
}

static int compare_area(const void *key, const void *item)
{
    const struct area *area = item;
    uint64_t address = *(const uint64_t *)key;
    return address < area->start ? -1 : address >= area->end;
}

static struct area area_at(const struct pta_judge *judge, uint64_t address)
{
    const struct area *area =
        bsearch(&address, judge->areas.items, judge->areas.count, sizeof *area, compare_area);
    return area ? *area : (struct area){ 0 };
}

/* What lies below a coroutine's stack is other data. glibc puts a thread's control block at the
 * top of the stack that it makes; the main stack grows by itself, up to its limit. */
static bool has_stack_room(const struct pta_judge *judge, const struct area *stack,
                           const struct user_regs_struct *registers)
{
    bool is_mapped = registers->rsp - stack->start >= PTA_BORROW_STACK;
    if (stack->is_main_stack)
        return is_mapped ||
               stack->end - registers->rsp + PTA_BORROW_STACK <= judge->main_stack_limit;
    return is_mapped && !stack->is_heap && registers->fs_base > registers->rsp &&
           registers->fs_base < stack->end;
}

/* The kernel would abort such a sequence, but can't once we have moved the thread out of it. */
static bool is_in_restartable_sequence(const struct pta_judge *judge, const struct pta_hold *hold)
{
    struct {
        uint64_t area;
        uint32_t size, signature, flags, unused;
    } configuration;
    uint64_t current;
    struct rseq_cs sequence;
    return ptrace(PTRACE_GET_RSEQ_CONFIGURATION, hold->tid, sizeof configuration, &configuration) >
               0 &&
           pta_target_read(judge->target, configuration.area + offsetof(struct rseq, rseq_cs),
                           &current, sizeof current) &&
           current && pta_target_read(judge->target, current, &sequence, sizeof sequence) &&
           hold->registers.rip - sequence.start_ip < sequence.post_commit_offset;
}

/* A loop around dlopen is hardly ever outside it. Until the first file is open the loader has
 * changed nothing, and its locks are recursive. */
static bool is_opening_first_file(const struct pta_judge *judge, long call)
{
    struct r_debug loader;
    return call == SYS_openat &&
           pta_target_read(judge->target, judge->target->loader_state, &loader, sizeof loader) &&
           loader.r_state == RT_CONSISTENT;
}

static bool has_word(const char *name, const char *const *words)
{
    while (name && *words && !strstr(name, *words))
        words++;
    return name && *words;
}

static const char in_handler[] = "in a signal handler";
static const char on_small_stack[] = "on a small stack or a coroutine's";

static const char *object_to_frame(struct pta_judge *judge, uint64_t address, enum owner owner,
                                   enum pta_call_kind kind)
{
    static const char in_allocator[] = "inside its allocator";
    if (address == judge->gadgets.signal_return)
        return in_handler;
    if (owner == OWNER_LIBC && has_word(name_at(judge, address), libc_words))
        return "inside malloc, fork or exit";
    if (owner == OWNER_LIBC && has_word(name_at(judge, address), identity_words))
        return "changing its user or group";
    /* Such a stack may be an array on the thread's own. An endbr64 may come before the code. */
    if (owner == OWNER_LIBC && judge->coroutine_end - address <= 1 + ENDBR_LENGTH)
        return on_small_stack;
    if (owner != OWNER_ALLOCATOR && owner != OWNER_PROGRAM_WITH_ALLOCATOR)
        return NULL;
    const char *name = name_at(judge, address);
    if (has_word(name, allocator_words) || (owner == OWNER_ALLOCATOR && kind != PTA_KIND_WAIT))
        return in_allocator;
    return name || kind == PTA_KIND_WAIT ? NULL : "in unnamed code that may be its allocator";
}

static size_t unwind(struct pta_judge *judge, const struct user_regs_struct *at, uint64_t stack_end,
                     uint64_t *frames, bool *complete)
{
    struct pta_snapshot snapshot = {
        .tsc = LATEST,
        .registers = { at->rax, at->rdx, at->rcx, at->rbx, at->rsi, at->rdi, at->rbp, at->rsp,
                       at->r8, at->r9, at->r10, at->r11, at->r12, at->r13, at->r14, at->r15,
                       at->rip },
        .stack = judge->stack,
        .stack_size = pta_min(STACK_COPY, stack_end - at->rsp),
    };
    if (!pta_target_read(judge->target, at->rsp, judge->stack, snapshot.stack_size))
        snapshot.stack_size = 0;
    return pta_unwind(judge->unwinder, &snapshot, frames, MAX_FRAMES, complete);
}

static bool is_program(enum owner owner)
{
    return owner == OWNER_PROGRAM || owner == OWNER_PROGRAM_WITH_ALLOCATOR;
}

static const char *object_to_place(const struct pta_judge *judge, const struct pta_hold *hold,
                                   const struct area *code, enum pta_call_kind kind)
{
    long call = pta_registers_call(&hold->registers);
    if (!code->end)
        return "in code that was just loaded";
    if (code->owner == OWNER_LIBC && kind == PTA_KIND_RISKY)
        return "inside libc";
    if (code->owner == OWNER_LOADER && !is_opening_first_file(judge, call))
        return "inside the loader";
    if (call < 0 && is_in_restartable_sequence(judge, hold))
        return "in a restartable sequence";
    return NULL;
}

/* From the outermost frame inwards, so that the last one passed is the way out. */
static void judge_frames(struct pta_judge *judge, const uint64_t *frames, size_t count,
                         enum pta_call_kind kind, struct pta_verdict *verdict)
{
    bool has_libc = false;
    for (size_t i = count; i-- > 0 && !verdict->objection;) {
        enum owner owner = area_at(judge, frames[i]).owner;
        has_libc |= owner == OWNER_LIBC;
        if (owner == OWNER_LOADER && !(has_libc && verdict->holds_loader_lock))
            verdict->objection = "inside the loader";
        else
            verdict->objection = object_to_frame(judge, frames[i], owner, kind);
        bool is_caller = i > 0 && frames[i - 1] != judge->gadgets.signal_return;
        if (!verdict->objection && is_program(owner))
            verdict->way_out = is_caller ? frames[i] + 1 : 0;
    }
}

struct pta_verdict pta_judge_thread(struct pta_judge *judge, const struct pta_hold *hold)
{
    const struct user_regs_struct *at = &hold->registers;
    struct area code = area_at(judge, at->rip), stack = area_at(judge, at->rsp);
    if (!has_stack_room(judge, &stack, at))
        return (struct pta_verdict){ .objection = on_small_stack };
    enum pta_call_kind kind = pta_call_kind(
        pta_registers_call(at), (uint64_t[]){ at->rdi, at->rsi, at->rdx, at->r10, at->r8, at->r9 });
    uint64_t frames[MAX_FRAMES];
    bool complete;
    size_t count = unwind(judge, at, stack.end, frames, &complete);
    struct pta_verdict verdict = { .is_partial = !complete,
                                   .holds_loader_lock = code.owner == OWNER_LOADER };
    judge_frames(judge, frames, count, kind, &verdict);
    if (!verdict.objection)
        verdict.objection = object_to_place(judge, hold, &code, kind);
    if (!verdict.objection && !complete && !is_program(area_at(judge, frames[count - 1]).owner))
        verdict.objection = "in a libc whose file can't be read";
    verdict.is_passing =
        verdict.way_out && verdict.objection != in_handler && verdict.objection != on_small_stack;
    return verdict;
}
