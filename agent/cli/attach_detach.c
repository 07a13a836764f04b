#include <errno.h>
#include <getopt.h>
#include <string.h>
#include <unistd.h>

#include "agent/cli/attach.h"
#include "agent/cli/commands.h"

#define TRIES 5
#define RETRY_US 10000

static int detach_process(pid_t pid, struct pta_error *error)
{
    int result = -EAGAIN;
    for (int i = 0; i < TRIES && result == -EAGAIN; i++) {
        struct pta_task task;
        if (i)
            usleep(RETRY_US);
        result = pta_check_attachable(pid, &task, error);
        if (result == 0)
            result = pta_detach(&task, error);
    }
    return result;
}

bool pta_answer_together(const struct pta_client *a, const struct pta_client *b)
{
    return a->address.size == b->address.size &&
           memcmp(&a->address.address, &b->address.address, a->address.size) == 0 &&
           pta_tasks_share_namespace(a->pid, b->pid, "net");
}

/* One that answers nowhere may be about to join. */
static bool is_member(pid_t pid, const struct pta_client *family)
{
    struct pta_client agent;
    struct pta_error error;
    int result = pta_find_agent(pid, &agent, &error);
    if (result < 0)
        return result == -EAGAIN;
    return pta_answer_together(&agent, family);
}

/* Youngest first, so that no member takes over the address only to give it up again. */
static int detach_descendants(pid_t pid, const struct pta_client *family, struct pta_error *error)
{
    pta_ids descendants = { 0 };
    pta_list_descendants(pid, &descendants);
    int failure = 0;
    for (size_t i = descendants.count; i-- > 0;) {
        struct pta_error own;
        int result = is_member(descendants.items[i], family)
                         ? detach_process(descendants.items[i], &own)
                         : 0;
        if (result < 0 && result != -ENOENT && result != -ESRCH) {
            failure = result;
            *error = own;
        }
    }
    pta_array_free(&descendants);
    return failure;
}

int pta_detach_family(pid_t pid, struct pta_error *error)
{
    struct pta_client root;
    bool has_family = pta_find_agent(pid, &root, error) == 0;
    if (has_family)
        detach_descendants(pid, &root, error);
    int result = detach_process(pid, error);
    /* Again, for those forked meanwhile and those that failed. */
    return result == 0 && has_family ? detach_descendants(pid, &root, error) : result;
}

int pta_command_detach(int argc, char **argv)
{
    static const struct option flags[] = { { "children", no_argument, NULL, 'c' },
                                           { "help", no_argument, NULL, 'h' },
                                           { 0 } };
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (flag == 'h')
            return puts("Usage: ptagent detach PID\n\n"
                        "Stops the agent in a process, and in the descendants that answer with "
                        "it.") < 0;
        if (flag != 'c')
            return PTA_EXIT_USAGE;
    }
    struct pta_error error;
    struct pta_task task;
    pid_t pid;
    if (optind + 1 != argc) {
        pta_fail(&error, EINVAL, "use: ptagent detach PID", "detach takes one process ID");
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    if (pta_parse_pid(argv[optind], &pid, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    if (pta_task_read(pid, &task, &error) < 0 || pta_detach_family(task.pid, &error) < 0)
        return pta_cli_fail(&error, EXIT_FAILURE);
    return 0;
}
