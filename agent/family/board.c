#include "agent/family/board.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE sizeof(struct pta_metrics)
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)
/* Forked children read it. Without the last flag, the runtime would take it for a library's pool
 * and keep it from them. */
#define INHERITED_MEMORY (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

void pta_board_init(struct pta_board *board, struct pta_birth *birth)
{
    *board = (struct pta_board){ .birth = birth, .file = -1 };
    pthread_mutex_init(&board->lock, NULL);
}

static void *map(int protection, int flags, int file)
{
    void *address = mmap(NULL, SIZE, protection, flags, file, 0);
    return address == MAP_FAILED ? NULL : address;
}

/* In this order, the pointer is good in a child forked at any moment. */
static void replace_followed(struct pta_board *board, const struct pta_metrics *metrics)
{
    const struct pta_metrics *old = board->birth->counters;
    board->birth->counters = metrics;
    atomic_thread_fence(memory_order_seq_cst);
    if (old)
        munmap((void *)old, SIZE);
}

/* The only writable mapping that the file will ever have. No child inherits it. */
static struct pta_metrics *create_sealed(int *file, const struct pta_metrics **read_only)
{
    struct pta_metrics *metrics = NULL;
    *file = memfd_create("ptagent-metrics", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file >= 0 && ftruncate(*file, SIZE) == 0 &&
        (metrics = map(PROT_READ | PROT_WRITE, MAP_SHARED, *file)) &&
        madvise(metrics, SIZE, MADV_DONTFORK) == 0 && fcntl(*file, F_ADD_SEALS, SEALS) == 0 &&
        (*read_only = map(PROT_READ, MAP_SHARED, *file)))
        return metrics;
    if (metrics)
        munmap(metrics, SIZE);
    if (*file >= 0)
        close(*file);
    *file = -1;
    return NULL;
}

static void set_metrics(struct pta_board *board, struct pta_metrics *metrics)
{
    pthread_mutex_lock(&board->lock);
    board->metrics = metrics;
    pthread_mutex_unlock(&board->lock);
}

int pta_board_open(struct pta_board *board)
{
    const struct pta_metrics *followed = NULL;
    struct pta_metrics *metrics = create_sealed(&board->file, &followed);
    /* A limit on file sizes forbids memory files too. */
    if (!metrics)
        followed = metrics = map(PROT_READ | PROT_WRITE, INHERITED_MEMORY, -1);
    if (!metrics)
        return -ENOMEM;
    board->began_empty = !board->birth->counters;
    if (board->birth->counters) {
        memcpy(metrics, board->birth->counters, SIZE);
        pta_metrics_adopt(metrics);
    }
    replace_followed(board, followed);
    set_metrics(board, metrics);
    return 0;
}

void pta_board_close(struct pta_board *board)
{
    struct pta_metrics *metrics = board->metrics;
    set_metrics(board, NULL);
    if (board->file < 0)
        return;
    munmap(metrics, SIZE);
    close(board->file);
    board->file = -1;
}

/* A mapping of any other file could raise SIGBUS. No file of huge pages has this size. */
static bool is_safe_to_map(int file)
{
    struct stat status;
    int seals = fcntl(file, F_GET_SEALS);
    return seals >= 0 && (seals & SEALS) == SEALS && fstat(file, &status) == 0 &&
           status.st_size == SIZE;
}

uint64_t pta_board_counted(const struct pta_board *board)
{
    return board->birth->counters ? board->birth->counters->totals[PTA_TOTAL_CPU_NS] : 0;
}

static bool follow(struct pta_board *board, struct pta_metrics *metrics, uint64_t at_least)
{
    bool is_enough = metrics->totals[PTA_TOTAL_CPU_NS] >= at_least;
    if (is_enough)
        replace_followed(board, metrics);
    else
        munmap(metrics, SIZE);
    return is_enough;
}

bool pta_board_follow(struct pta_board *board, int file, bool only_forward)
{
    uint64_t counted = only_forward ? pta_board_counted(board) : 0;
    struct pta_metrics *metrics = is_safe_to_map(file) ? map(PROT_READ, MAP_SHARED, file) : NULL;
    return !metrics || follow(board, metrics, counted);
}

bool pta_board_follow_copy(struct pta_board *board, struct pta_reader metrics)
{
    if (board->file < 0 || metrics.end - metrics.at != SIZE)
        return false;
    struct pta_metrics *copy = map(PROT_READ | PROT_WRITE, INHERITED_MEMORY, -1);
    return copy && follow(board, memcpy(copy, metrics.at, SIZE), pta_board_counted(board) + 1);
}

void pta_board_unfollow(struct pta_board *board)
{
    replace_followed(board, NULL);
}

bool pta_board_absorb(struct pta_board *board, const struct pta_report *report,
                      const struct pta_readings *readings, struct pta_gauge_share *share)
{
    pthread_mutex_lock(&board->lock);
    bool is_open = board->metrics;
    if (is_open)
        pta_metrics_absorb(board->metrics, report, readings, share);
    pthread_mutex_unlock(&board->lock);
    return is_open;
}

void pta_board_forget(struct pta_board *board, struct pta_gauge_share *share)
{
    pthread_mutex_lock(&board->lock);
    if (board->metrics)
        pta_metrics_forget(board->metrics, share);
    pthread_mutex_unlock(&board->lock);
}

void pta_board_use(struct pta_board *board,
                   void (*use)(const struct pta_metrics *metrics, void *context), void *context)
{
    pthread_mutex_lock(&board->lock);
    use(board->metrics, context);
    pthread_mutex_unlock(&board->lock);
}
