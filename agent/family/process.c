#include "agent/family/process.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/settings/settings.h"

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

struct variables {
    bool any, is_preloaded, is_alike;
};

static void read_variable(const char *entry, const struct pta_listen_address *setting,
                          struct variables *variables)
{
    static const char preload[] = "LD_PRELOAD=", listen[] = "PTAGENT_LISTEN=";
    struct pta_settings theirs;
    variables->any = true;
    if (strncmp(entry, preload, strlen(preload)) == 0)
        variables->is_preloaded = strstr(entry, "libptagent");
    if (strncmp(entry, listen, strlen(listen)) == 0)
        variables->is_alike = pta_settings_set(&theirs, pta_option_find("listen"),
                                               entry + strlen(listen), NULL) == 0 &&
                              theirs.listen.is_default == setting->is_default &&
                              memcmp(&theirs.listen.address, &setting->address, setting->size) == 0;
}

enum pta_preloading pta_process_preloading(pid_t pid, const struct pta_listen_address *setting)
{
    char path[32], chunk[4096], entry[PTA_PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return PTA_NOT_PRELOADED;
    struct variables variables = { .is_alike = setting->is_default };
    size_t used = 0;
    for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) > 0;) {
        for (ssize_t i = 0; i < size; i++) {
            if (!chunk[i] || used + 1 < sizeof entry)
                entry[used++] = chunk[i];
            if (!chunk[i]) {
                read_variable(entry, setting, &variables);
                used = 0;
            }
        }
    }
    close(fd);
    if (!variables.is_preloaded)
        return variables.any || used ? PTA_NOT_PRELOADED : PTA_NO_ENVIRONMENT;
    return variables.is_alike ? PTA_PRELOADED_ALIKE : PTA_PRELOADED_ELSEWHERE;
}
