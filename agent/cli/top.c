/* ptagent top: its options, and the table printed once where there is no terminal. */
#include "agent/cli/top.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "agent/cli/commands.h"
#include "agent/cli/discover.h"
#include "decode/base/units.h"
#include "decode/base/util.h"
#include "exporters/base/text.h"
#include "exporters/formats.h"
#include "exporters/http/token.h"

#define LIVE_SPAN_NS (5 * PTA_SECOND)
#define UNSET UINT64_MAX

static const char usage[] =
    "Usage: ptagent top [OPTIONS] [PID]\n\n"
    "Shows the hottest functions of PID's family, or of the only one that runs.\n\n"
    "  --only             Just that process\n"
    "  --sort COLUMN      self, total, calls, p50, p99, max, cpu_self, cpu_total or name\n"
    "  --seconds TIME     How far back to look, 0 for since the start; default 5s live, else 0\n"
    "  --interval TIME    Between updates; default 1s\n"
    "  --once             Print the table and end, as without a terminal\n"
    "  --limit N          Rows for that; default 40\n"
    "  --token-file FILE  For an address that isn't local; default $PTAGENT_TOKEN_FILE";

struct options {
    uint64_t pid, rows;
    bool once;
    const char *token_file;
};

int pta_top_fetch(const struct pta_top *top, uint64_t rows, unsigned columns,
                  struct pta_buffer *table, struct pta_error *error)
{
    struct pta_buffer target = { 0 };
    pta_buffer_printf(&target, "/functions?format=table&limit=%" PRIu64, rows);
    if (columns)
        pta_buffer_printf(&target, "&columns=%u", columns);
    if (top->sort)
        pta_buffer_printf(&target, "&sort=%s", top->sort);
    if (top->span_ns)
        pta_buffer_printf(&target, "&seconds=%" PRIu64 "ns", top->span_ns);
    if (top->only_pid)
        pta_buffer_printf(&target, "&pid=%d", top->pid);
    int result = target.failed
                     ? pta_fail_memory(error)
                     : pta_client_request(&top->client, "GET", target.bytes, table, error);
    pta_buffer_free(&target);
    return result;
}

static int read_sort(struct pta_top *top, struct pta_error *error)
{
    unsigned index;
    char valid[128];
    if (pta_parse_word(optarg, pta_sort_names, &index)) {
        top->sort = pta_sort_names[index];
        return 0;
    }
    pta_list_words(valid, sizeof valid, pta_sort_names);
    pta_fail(error, EINVAL, NULL, "--sort %.40s is not valid", optarg);
    return pta_remedy(error, "valid values: %s", valid);
}

static int read_flag(int flag, struct pta_top *top, struct options *options,
                     struct pta_error *error)
{
    top->only_pid |= flag == 'p';
    options->once |= flag == 'o';
    options->token_file = flag == 't' ? optarg : options->token_file;
    if (flag == 's')
        return read_sort(top, error);
    if (flag == 'S' && !pta_parse_duration(optarg, PTA_SECOND, &top->span_ns))
        return pta_fail(error, EINVAL, "give a time such as 10s", "--seconds %.40s is not valid",
                        optarg);
    if (flag == 'i' && (!pta_parse_duration(optarg, PTA_SECOND, &top->interval_ns) ||
                        top->interval_ns < PTA_SECOND / 10 || top->interval_ns > 3600 * PTA_SECOND))
        return pta_fail(error, EINVAL, "give a time from 0.1s to 60min",
                        "--interval %.40s is not valid", optarg);
    if (flag == 'l' && (!pta_parse_count(optarg, &options->rows) || !options->rows))
        return pta_fail(error, EINVAL, "give a number from 1", "--limit %.40s is not valid",
                        optarg);
    return 0;
}

static int read_pid(int count, char **words, struct pta_top *top, struct options *options,
                    struct pta_error *error)
{
    if (count > 1 || (count == 1 && (!pta_parse_count(words[0], &options->pid) || !options->pid ||
                                     options->pid > INT32_MAX)))
        return pta_fail(error, EINVAL, "give one PID that `ptagent ps` lists", "'%.40s' is no PID",
                        words[count - 1]);
    if (top->only_pid && !count)
        return pta_fail(error, EINVAL, "use: ptagent top --only PID", "--only needs a PID");
    return 0;
}

static int find_only_family(struct pta_found_agent *agent, struct pta_error *error)
{
    pta_found_agents agents = { 0 };
    int result = pta_discover_all(&agents, error);
    if (result == 0 && !agents.count)
        result = pta_fail(error, ENOENT, "start one with `ptagent run` or `ptagent attach`",
                          "no agent of this user is running");
    pta_array_each (found, &agents) {
        *agent = *found;
        if (found->server != agents.items[0].server)
            result = pta_fail(error, EINVAL, "name one: `ptagent ps` lists their PIDs",
                              "several programs run an agent");
    }
    pta_array_free(&agents);
    return result;
}

static int connect_to(const struct options *options, struct pta_top *top, struct pta_error *error)
{
    static char token[PTA_TOKEN_SIZE];
    struct pta_found_agent agent = { 0 };
    pid_t pid = (pid_t)options->pid;
    int result = pid ? pta_discover(pid, &agent, error) : find_only_family(&agent, error);
    if (result < 0)
        return result;
    top->pid = pid ? agent.pid : 0;
    top->client = (struct pta_client){ pid ? pid : agent.server, agent.address,
                                       .timeout_ns = 15 * PTA_SECOND };
    if (!options->token_file || !*options->token_file)
        return 0;
    top->client.token = token;
    return pta_token_read(options->token_file, token, error);
}

static int print_once(const struct pta_top *top, uint64_t rows, struct pta_error *error)
{
    struct pta_buffer table = { 0 };
    int result = pta_top_fetch(top, rows, 0, &table, error);
    for (char *rest = table.bytes, *line; result == 0 && (line = strsep(&rest, "\n")) && rest;) {
        pta_cli_print(stdout, line);
        putchar('\n');
    }
    pta_buffer_free(&table);
    return result;
}

int pta_command_top(int argc, char **argv)
{
    static const struct option flags[] = { { "only", no_argument, NULL, 'p' },
                                           { "sort", required_argument, NULL, 's' },
                                           { "seconds", required_argument, NULL, 'S' },
                                           { "interval", required_argument, NULL, 'i' },
                                           { "once", no_argument, NULL, 'o' },
                                           { "limit", required_argument, NULL, 'l' },
                                           { "token-file", required_argument, NULL, 't' },
                                           { "help", no_argument, NULL, 'h' },
                                           { 0 } };
    struct pta_top top = { .span_ns = UNSET, .interval_ns = PTA_SECOND };
    struct options options = { .rows = 40, .token_file = getenv("PTAGENT_TOKEN_FILE") };
    struct pta_error error;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (flag == 'h' || flag == '?')
            return flag == 'h' ? puts(usage) < 0 : PTA_EXIT_USAGE;
        if (read_flag(flag, &top, &options, &error) < 0)
            return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    if (read_pid(argc - optind, argv + optind, &top, &options, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    bool is_live = !options.once && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    if (top.span_ns == UNSET)
        top.span_ns = is_live ? LIVE_SPAN_NS : 0;
    if (connect_to(&options, &top, &error) < 0 ||
        (is_live ? pta_top_watch(&top, &error) : print_once(&top, options.rows, &error)) < 0)
        return pta_cli_fail(&error, EXIT_FAILURE);
    return fflush(stdout) != 0;
}
