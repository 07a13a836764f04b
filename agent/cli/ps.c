/* ptagent ps: lists the running agents. */
#include <errno.h>
#include <getopt.h>
#include <pwd.h>

#include "agent/cli/commands.h"
#include "agent/cli/discover.h"
#include "decode/base/util.h"
#include "exporters/base/text.h"

static const char usage[] =
    "Usage: ptagent ps [--json]\n\n"
    "Lists the processes that run an agent: this user's, or for root all.\n"
    "The processes of a family share a URL; * marks the one that serves it.";

static int by_family(const void *a, const void *b)
{
    const struct pta_found_agent *first = a, *second = b;
    if (first->server != second->server)
        return pta_compare((uint64_t)first->server, (uint64_t)second->server);
    return pta_compare((uint64_t)first->pid, (uint64_t)second->pid);
}

static json_t *describe(const struct pta_found_agent *agent)
{
    const struct passwd *account = getpwuid(agent->user);
    char url[PTA_URL_SIZE];
    pta_listener_url(&agent->address, url);
    return json_pack("{sisosIsosssosi}", "pid", agent->pid, "program",
                     pta_json_text(agent->program), "uid", (json_int_t)agent->user, "user",
                     account ? pta_json_text(account->pw_name) : json_sprintf("%u", agent->user),
                     "source", pta_source_names[agent->source], "url", pta_json_text(url), "server",
                     agent->server);
}

static void print_row(const struct pta_found_agent *agent, const json_t *row)
{
    static const struct {
        const char *key;
        int width;
    } columns[] = { { "program", 16 }, { "user", 10 }, { "source", 8 }, { "url", 0 } };
    printf("%8d%c", agent->pid, agent->pid == agent->server ? '*' : ' ');
    for (size_t i = 0; i < PTA_COUNT(columns); i++) {
        const char *value = json_string_value(json_object_get(row, columns[i].key));
        char text[4 * PTA_URL_SIZE];
        pta_copy_text(text, sizeof text, value ? value : "?", PTA_TEXT_LINE);
        printf(" %-*s", columns[i].width, text);
    }
    putchar('\n');
}

static void print_agents(const pta_found_agents *agents, bool as_json)
{
    json_t *rows = json_array();
    if (!as_json)
        printf("%8s  %-16s %-10s %-8s %s\n", "PID", "PROGRAM", "USER", "SOURCE", "URL");
    pta_array_each (agent, agents) {
        json_t *row = describe(agent);
        if (!as_json)
            print_row(agent, row);
        json_array_append_new(rows, row);
    }
    json_t *all = json_pack("{siso}", "schema", 1, "agents", rows);
    if (as_json && json_dumpf(all, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII) == 0)
        putchar('\n');
    json_decref(all);
}

int pta_command_ps(int argc, char **argv)
{
    static const struct option flags[] = { { "json", no_argument, NULL, 'j' },
                                           { "help", no_argument, NULL, 'h' },
                                           { 0 } };
    struct pta_error error;
    bool as_json = false;
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1; as_json = true)
        if (flag != 'j')
            return flag == 'h' ? puts(usage) < 0 : PTA_EXIT_USAGE;
    if (optind < argc) {
        pta_fail(&error, EINVAL, "use: ptagent ps [--json]", "unexpected '%s'", argv[optind]);
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    pta_found_agents agents = { 0 };
    int result = pta_discover_all(&agents, &error);
    if (agents.count)
        qsort(agents.items, agents.count, sizeof *agents.items, by_family);
    if (result == 0)
        print_agents(&agents, as_json);
    pta_array_free(&agents);
    return result < 0 ? pta_cli_fail(&error, EXIT_FAILURE) : fflush(stdout) != 0;
}
