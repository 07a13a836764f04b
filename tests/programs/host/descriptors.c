#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/programs/host/cases.h"

#define FILES 64

/* Whatever an agent wrote, read or closed by number would show in these. */
static void fill_descriptors(int first)
{
    int file = open("data", O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && pwrite(file, "intact", 6, 0) == 6);
    for (int fd = first; fd < FILES; fd++)
        CHECK(dup2(file, fd) == fd);
}

static void check_descriptors(int first)
{
    for (int fd = first; fd < FILES; fd++) {
        struct stat file;
        CHECK(fstat(fd, &file) == 0 && file.st_size == 6 && lseek(fd, 0, SEEK_CUR) == 0);
    }
}

CASE(closes_and_reuses_descriptors)
{
    work_before();
    closefrom(3);
    fill_descriptors(3);
    work_after();
    check_descriptors(3);
}

CASE(after_closing_standard_descriptors)
{
    work_before();
    for (int fd = 0; fd < 3; fd++)
        CHECK(fcntl(fd, F_GETFD) < 0);
    fill_descriptors(0);
    work_after();
    check_descriptors(0);
    exit(5);
}

CASE(starts_without_standard_descriptors)
{
    closefrom(0);
    become("after_closing_standard_descriptors");
}

CASE(reuses_stderr)
{
    fill_descriptors(2);
    meet("wait_for_log");
    check_descriptors(2);
}

CASE(closes_a_pipe_after_fork)
{
    for (int i = 0; i < rounds(200); i++) {
        int ends[2], status;
        CHECK(pipe2(ends, O_NONBLOCK) == 0);
        pid_t child = fork();
        close(ends[1]);
        char byte;
        if (child == 0) {
            raise(SIGSTOP);
            _exit(0);
        }
        CHECK(waitpid(child, &status, WUNTRACED) == child && read(ends[0], &byte, 1) == 0);
        kill(child, SIGKILL);
        CHECK(waitpid(child, &status, 0) == child && close(ends[0]) == 0);
    }
}

static struct flock whole_file = { .l_type = F_WRLCK };

static void find_the_file_locked(void)
{
    CHECK(fcntl(open("lock", O_RDWR), F_SETLK, &whole_file) < 0);
}

CASE(holds_a_lock)
{
    CHECK(fcntl(open("lock", O_RDWR | O_CREAT, 0600), F_SETLK, &whole_file) == 0);
    work_before();
    CHECK(chroot("/") == 0 || errno == EPERM); /* the agent's thread starts again */
    work_after();
    CHECK(in_child(find_the_file_locked) == 0);
}

static void *wait_at(void *barrier)
{
    pthread_barrier_wait(barrier);
    return NULL;
}

CASE(has_many_threads_and_few_descriptors)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = FILES;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    static pthread_t threads[2000];
    static pthread_barrier_t barrier;
    unsigned count = (unsigned)pta_min((unsigned)rounds(2000), PTA_COUNT(threads));
    pthread_barrier_init(&barrier, NULL, count + 1);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 * PTA_KIB);
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], &small, wait_at, &barrier) == 0);
    work_before();
    meet("crowd");
    int opened = 0;
    while (open("/dev/null", O_RDONLY) >= 0)
        opened++;
    printf("opened %d\n", opened);
    wait_at(&barrier);
    for (unsigned i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
