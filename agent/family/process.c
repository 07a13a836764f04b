#include "agent/family/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PF_EXITING 4

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    PARENT = 4,
    GROUP = 5,
    SESSION = 6,
    FLAGS = 9,
    THREADS = 20,
    START = 22
};

bool pta_process_facts(pid_t pid, struct pta_process_facts *facts)
{
    char path[32] = "/proc/self/stat", text[1024];
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    char *at = strrchr(text, ')');
    if (!at || strlen(at) < 4)
        return false;
    char state = at[2];
    long long fields[START + 1];
    at += 3;
    for (int i = PARENT; i <= START; i++)
        fields[i] = strtoll(at, &at, 10);
    /* A main thread that has left others running is a zombie too. */
    *facts = (struct pta_process_facts){ .pid = pid ? pid : getpid(),
                                         .parent = (pid_t)fields[PARENT],
                                         .group = (pid_t)fields[GROUP],
                                         .session = (pid_t)fields[SESSION],
                                         .start = (uint64_t)fields[START],
                                         .is_ending = fields[FLAGS] & PF_EXITING,
                                         .has_ended = state == 'Z' && fields[THREADS] <= 1 };
    return true;
}
