#include "agent/family/door.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent/family/protocol.h"
#include "decode/base/now.h"

#define BACKLOG 4096
#define LISTENING " 00010000 0001 " /* the Flags and Type columns */

void pta_door_address(const struct pta_door *door, struct pta_listen_address *address)
{
    *address = (struct pta_listen_address){ .address.ss_family = AF_UNIX };
    char *name = ((struct sockaddr_un *)&address->address)->sun_path + 1;
    int length = sprintf(name, PTA_PROTOCOL "/%" PRIx64 "/%" PRIx64, door->scope, door->family);
    if (door->spare)
        length += sprintf(name + length, "/%" PRIx64, door->spare);
    address->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int use_door(const struct pta_door *door, bool listens)
{
    struct pta_listen_address address;
    const struct sockaddr *name = (const struct sockaddr *)&address.address;
    pta_door_address(door, &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (listens ? bind(fd, name, address.size) == 0 && listen(fd, BACKLOG) == 0
                : connect(fd, name, address.size) == 0)
        return fd;
    int code = errno;
    close(fd);
    return -code;
}

int pta_door_open(const struct pta_door *door)
{
    return use_door(door, true);
}

int pta_door_knock(const struct pta_door *door)
{
    return use_door(door, false);
}

static bool parse_line(const char *line, struct pta_door *door)
{
    static const char prefix[] = " @" PTA_PROTOCOL "/";
    char *at = strstr(line, prefix);
    if (!at || !strstr(line, LISTENING))
        return false;
    door->scope = strtoull(at + strlen(prefix), &at, 16);
    door->family = *at == '/' ? strtoull(at + 1, &at, 16) : 0;
    door->spare = *at == '/' ? strtoull(at + 1, &at, 16) : 0;
    return door->family && *at == '\n';
}

int pta_doors_list(pid_t pid, pta_doors *doors)
{
    char path[48] = "/proc/thread-self/net/unix", line[256];
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/net/unix", pid);
    FILE *sockets = fopen(path, "re");
    if (!sockets)
        return -errno;
    struct pta_door door;
    int result = 0;
    while (result == 0 && fgets(line, sizeof line, sockets)) {
        if (!parse_line(line, &door))
            continue;
        struct pta_door *added = pta_array_push(doors);
        if (added)
            *added = door;
        else
            result = -ENOMEM;
    }
    fclose(sockets);
    return result;
}

uint64_t pta_random_id(void)
{
    /* Early in boot the kernel has no random numbers yet. */
    uint64_t id = pta_now_tsc() ^ (uint64_t)getpid() << 40;
    (void)!getrandom(&id, sizeof id, GRND_NONBLOCK);
    return id | 1;
}
