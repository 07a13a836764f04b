#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/stub/stub.h"

#define LINE_SIZE (sizeof(struct pta_error) + 64)

static struct stat first_stderr;

static void describe(const struct pta_error *error, char line[LINE_SIZE])
{
    snprintf(line, LINE_SIZE, "ptagent: %s%s%s", error->cause, error->remedy[0] ? "; " : "",
             error->remedy);
}

static bool write_line(int file, const char *line)
{
    char text[LINE_SIZE + 1];
    int size = snprintf(text, sizeof text, "%.*s\n", (int)LINE_SIZE - 1, line);
    return write(file, text, (size_t)size) == size;
}

void pta_say_init(void)
{
    fstat(STDERR_FILENO, &first_stderr);
}

void pta_say_from_host(const struct pta_error *error)
{
    char line[LINE_SIZE];
    describe(error, line);
    sigset_t broken_pipe, old;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &old);
    if (!write_line(STDERR_FILENO, line))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){ 0 });
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

static int open_host_stderr(void)
{
    int file = -1;
    if (pta_sandbox_may_call(SYS_pidfd_open) && pta_sandbox_may_call(SYS_pidfd_getfd)) {
        int process = (int)syscall(SYS_pidfd_open, getpid(), 0);
        file = (int)syscall(SYS_pidfd_getfd, process, STDERR_FILENO, 0);
        close(process);
    }
    /* Second best: it fails for a socket, and doesn't share a file's position. */
    return file >= 0 ? file : open("/proc/self/fd/2", O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK);
}

void pta_say(const char *line)
{
    int file = first_stderr.st_mode ? open_host_stderr() : -1;
    if (file < 0)
        return;
    /* By now, descriptor 2 may be one of the host's data files. */
    struct stat now;
    if (fstat(file, &now) == 0 && now.st_dev == first_stderr.st_dev &&
        now.st_ino == first_stderr.st_ino)
        write_line(file, line);
    close(file);
}

void pta_say_error(const struct pta_error *error)
{
    ptagent_status.error = *error;
    char line[LINE_SIZE];
    describe(error, line);
    if (!pta_stub_link.attached)
        pta_say(line);
}

void pta_say_in_log(const struct pta_error *error)
{
    ptagent_status.error = *error;
    const char *path = pta_stub_link.settings.log;
    int file = path[0] ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY, 0600) : -1;
    if (file < 0)
        return;
    char line[LINE_SIZE];
    describe(error, line);
    write_line(file, line);
    close(file);
}
