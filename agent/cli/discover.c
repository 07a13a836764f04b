#include "agent/cli/discover.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/attach/process.h"
#include "agent/cli/client.h"
#include "agent/family/channel.h"
#include "agent/family/door.h"
#include "agent/family/protocol.h"
#include "decode/base/now.h"

/* For all servers together: one that is stopped never replies. */
#define PATIENCE_NS (2 * PTA_SECOND)
#define AT_ONCE 256

/* A server is believed about its own user's processes, and about any if it is root or the asker. */
static bool is_credible(struct ucred server, const struct pta_roster_row *row, pid_t inside)
{
    struct pta_task task;
    return server.uid == 0 || server.uid == geteuid() ||
           (pta_task_read(inside ? inside : row->pid, &task, NULL) == 0 && task.uid == server.uid);
}

static bool shares_ids(pid_t server, pid_t inside)
{
    char own[64] = "", theirs[64] = "";
    return readlink(pta_proc_path(inside ? inside : getpid(), "ns/pid").text, own, 63) < 0 ||
           readlink(pta_proc_path(server, "ns/pid").text, theirs, 63) < 0 ||
           strcmp(own, theirs) == 0;
}

static bool read_roster(struct pta_channel *channel, pid_t inside, uint64_t deadline_ns,
                        pta_found_agents *agents)
{
    struct pta_message roster;
    struct ucred server = pta_peer(channel->fd);
    struct pta_found_agent agent = { .server = server.pid };
    if (pta_channel_await(channel, PTA_MIB, deadline_ns, &roster) <= 0 ||
        roster.type != PTA_ROSTER || !server.pid)
        return true;
    bool is_near = shares_ids(server.pid, inside);
    pta_reader_copy(&roster.body, &agent.address, sizeof agent.address);
    for (struct pta_roster_row row;
         pta_listener_is_sound(&agent.address) && (is_near || !inside);) {
        pta_reader_copy(&roster.body, &row, sizeof row);
        if (roster.body.failed)
            break;
        /* Of a container that shares our network, only the server's ID is known here. */
        agent.pid = is_near ? row.pid : server.pid;
        row.pid = agent.pid;
        agent.user = row.user;
        agent.source = row.source % PTA_SOURCE_COUNT;
        memcpy(agent.program, row.program, sizeof row.program - 1);
        if (is_credible(server, &row, inside)) {
            if (!pta_array_reserve(agents, agents->count + 1))
                return false;
            agents->items[agents->count++] = agent;
        }
        if (!is_near)
            break;
    }
    return true;
}

static int ask_doors(const struct pta_door *doors, size_t count, pid_t inside,
                     pta_found_agents *agents)
{
    int sockets[AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        struct pta_client client = { .pid = inside };
        pta_door_address(&doors[i], &client.address);
        sockets[i] = pta_client_connect(&client, SOCK_STREAM | SOCK_NONBLOCK, NULL);
        if (sockets[i] >= 0)
            pta_send_first(sockets[i], PTA_WHO, NULL, 0, NULL);
    }
    uint64_t deadline_ns = pta_now_ns() + PATIENCE_NS;
    bool is_whole = true;
    for (size_t i = 0; i < count; i++) {
        struct pta_channel channel = { 0 };
        pta_channel_open(&channel, sockets[i]);
        is_whole &= sockets[i] < 0 || read_roster(&channel, inside, deadline_ns, agents);
        pta_channel_free(&channel);
    }
    return is_whole ? 0 : -ENOMEM;
}

/* In the namespaces of `inside`, or with 0 in ours. */
static int discover(pid_t inside, pta_found_agents *agents, struct pta_error *error)
{
    pta_doors doors = { 0 };
    int result = pta_doors_list(inside, &doors);
    for (size_t i = 0; result == 0 && i < doors.count; i += AT_ONCE)
        result = ask_doors(doors.items + i, pta_min(doors.count - i, AT_ONCE), inside, agents);
    pta_array_free(&doors);
    if (result < 0)
        pta_fail(error, -result, "check that /proc is mounted", "can't list the agents: %s",
                 pta_errno_text(-result));
    return result;
}

int pta_discover_all(pta_found_agents *agents, struct pta_error *error)
{
    return discover(0, agents, error);
}

int pta_discover(pid_t pid, struct pta_found_agent *agent, struct pta_error *error)
{
    struct pta_task task, live;
    pta_found_agents agents = { 0 };
    int result = pta_task_read(pid, &task, error);
    if (result < 0 || (result = pta_find_live_thread(pid, &live, error)) < 0 ||
        (result = discover(live.tid, &agents, error)) < 0) {
        pta_array_free(&agents);
        return result;
    }
    result = pta_fail(error, ENOENT, "`ptagent ps` lists those that this user may see",
                      "no agent answers for process %d", pid);
    pta_array_each (found, &agents) {
        if (found->pid == task.inner_tid && result < 0) {
            *agent = *found;
            result = 0;
        }
    }
    pta_array_free(&agents);
    return result;
}
