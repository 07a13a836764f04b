#include "agent/family/board.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decode/base/now.h"

enum exposure {
    WITHHELD,
    UNSEEN,
    SHOWN, /* by this server or an earlier one */
};

struct pta_sheet {
    uint64_t first_tsc;
    /* Other threads and processes read these without the lock. */
    _Atomic uint64_t cpu_ns;
    _Atomic uint32_t exposure;
    struct pta_metrics metrics;
};

#define FILE_NAME "ptagent-metrics"
#define SIZE sizeof(struct pta_sheet)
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

void pta_board_close_file(struct pta_board *board)
{
    if (board->file >= 0)
        close(board->file);
    board->file = -1;
}

/* In this order, the pointer is good in a child forked at any moment. */
static void replace_followed(struct pta_board *board, const struct pta_sheet *sheet, int file)
{
    const struct pta_sheet *old = atomic_exchange(&board->birth->counters, sheet);
    if (old && old != board->own)
        munmap((void *)old, SIZE);
    pta_board_close_file(board);
    board->file = file;
}

/* The only writable mapping that the file will ever have. No child inherits it. */
static struct pta_sheet *create_sealed(int *file, const struct pta_sheet **read_only)
{
    struct pta_sheet *sheet = NULL;
    *file = memfd_create(FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*file >= 0 && ftruncate(*file, SIZE) == 0 &&
        (sheet = map(PROT_READ | PROT_WRITE, MAP_SHARED, *file)) &&
        madvise(sheet, SIZE, MADV_DONTFORK) == 0 && fcntl(*file, F_ADD_SEALS, SEALS) == 0 &&
        (*read_only = map(PROT_READ, MAP_SHARED, *file)))
        return sheet;
    if (sheet)
        munmap(sheet, SIZE);
    if (*file >= 0)
        close(*file);
    *file = -1;
    return NULL;
}

static void set_own(struct pta_board *board, struct pta_sheet *sheet)
{
    pthread_mutex_lock(&board->lock);
    board->own = sheet;
    pthread_mutex_unlock(&board->lock);
}

bool pta_board_is_in_doubt(const struct pta_board *board)
{
    const struct pta_sheet *followed = board->birth->counters;
    return !followed || followed->exposure == WITHHELD;
}

int pta_board_open(struct pta_board *board, bool withhold)
{
    const struct pta_sheet *earlier = board->birth->counters, *followed = NULL;
    int file;
    struct pta_sheet *sheet = create_sealed(&file, &followed);
    /* A limit on file sizes forbids memory files too. */
    if (!sheet)
        followed = sheet = map(PROT_READ | PROT_WRITE, INHERITED_MEMORY, -1);
    if (!sheet)
        return -ENOMEM;
    if (earlier) {
        memcpy(sheet, earlier, SIZE);
        pta_metrics_adopt(&sheet->metrics);
    } else {
        sheet->first_tsc = pta_now_tsc();
    }
    if (pta_board_is_in_doubt(board))
        sheet->exposure = withhold ? WITHHELD : UNSEEN;
    replace_followed(board, followed, file);
    set_own(board, sheet);
    return 0;
}

void pta_board_release(struct pta_board *board)
{
    atomic_compare_exchange_strong(&board->own->exposure, &(uint32_t){ WITHHELD }, UNSEEN);
}

bool pta_board_is_withheld(struct pta_board *board)
{
    pthread_mutex_lock(&board->lock);
    bool is_withheld = board->own && board->own->exposure == WITHHELD;
    pthread_mutex_unlock(&board->lock);
    return is_withheld;
}

void pta_board_close(struct pta_board *board)
{
    struct pta_sheet *own = board->own;
    set_own(board, NULL);
    if (own && own != board->birth->counters)
        munmap(own, SIZE);
}

static struct pta_board_mark mark_of(const struct pta_sheet *sheet)
{
    return sheet ? (struct pta_board_mark){ sheet->first_tsc, sheet->cpu_ns }
                 : (struct pta_board_mark){ 0 };
}

struct pta_board_mark pta_board_mark(const struct pta_board *board)
{
    return mark_of(board->birth->counters);
}

/* Once clients have seen counters start again, going back to the old would count those twice. */
static bool yields(const struct pta_sheet *sheet, struct pta_board_mark mark)
{
    if (mark.first_tsc == sheet->first_tsc)
        return mark.cpu_ns > sheet->cpu_ns;
    return mark.first_tsc && mark.first_tsc < sheet->first_tsc && sheet->exposure != SHOWN;
}

bool pta_board_yields_to(const struct pta_board *board, struct pta_board_mark mark)
{
    return yields(board->birth->counters, mark);
}

/* A mapping of any other file could raise SIGBUS. No file of huge pages has this size. */
uid_t pta_board_author(int file)
{
    struct stat status;
    int seals = fcntl(file, F_GET_SEALS);
    bool is_sheet = seals >= 0 && (seals & SEALS) == SEALS && fstat(file, &status) == 0 &&
                    status.st_size == SIZE;
    return is_sheet ? status.st_uid : (uid_t)-1;
}

bool pta_board_follow(struct pta_board *board, int *file, enum pta_board_source source)
{
    struct pta_sheet *sheet =
        pta_board_author(*file) == (uid_t)-1 ? NULL : map(PROT_READ, MAP_SHARED, *file);
    if (!sheet)
        return false;
    if ((source == PTA_FROM_PREDECESSOR && yields(sheet, pta_board_mark(board))) ||
        (source == PTA_FROM_SURVIVOR && !pta_board_yields_to(board, mark_of(sheet)))) {
        munmap(sheet, SIZE);
        return false;
    }
    replace_followed(board, sheet, *file);
    *file = -1;
    return true;
}

int pta_board_is_followed_by(pid_t pid)
{
    char path[32], line[256];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "re");
    /* The list is empty if the main thread has left. */
    int result = -ENODATA;
    while (maps && result <= 0 && fgets(line, sizeof line, maps))
        result = strstr(line, "/memfd:" FILE_NAME) != NULL;
    if (maps)
        fclose(maps);
    return result;
}

void pta_board_unfollow(struct pta_board *board)
{
    replace_followed(board, NULL, -1);
}

bool pta_board_absorb(struct pta_board *board, const struct pta_report *report,
                      const struct pta_readings *readings, struct pta_gauge_share *share)
{
    pthread_mutex_lock(&board->lock);
    struct pta_sheet *own = board->own;
    if (own) {
        pta_metrics_absorb(&own->metrics, report, readings, share);
        own->cpu_ns = own->metrics.totals[PTA_TOTAL_CPU_NS];
    }
    pthread_mutex_unlock(&board->lock);
    return own;
}

void pta_board_forget(struct pta_board *board, struct pta_gauge_share *share)
{
    pthread_mutex_lock(&board->lock);
    if (board->own)
        pta_metrics_forget(&board->own->metrics, share);
    pthread_mutex_unlock(&board->lock);
}

void pta_board_show(struct pta_board *board,
                    void (*use)(const struct pta_metrics *metrics, void *context), void *context)
{
    pthread_mutex_lock(&board->lock);
    if (board->own->exposure != WITHHELD) {
        board->own->exposure = SHOWN;
        use(&board->own->metrics, context);
    }
    pthread_mutex_unlock(&board->lock);
}
