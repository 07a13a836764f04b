#include "agent/cli/doctor.h"

#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include "agent/cli/attach.h"
#include "agent/cli/commands.h"
#include "agent/cli/launch.h"
#include "agent/doctor/workload.h"

void pta_doctor_say(enum pta_mark mark, const char *subject, const char *remedy, const char *format,
                    ...)
{
    static const char *const marks[] = { "ok", "note", "FAIL" };
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("  %-5s %-14s ", marks[mark], subject);
    pta_cli_print(stdout, text);
    if (remedy && *remedy) {
        printf("\n  %-5s %-14s remedy: ", "", "");
        pta_cli_print(stdout, remedy);
    }
    putchar('\n');
    fflush(stdout);
}

bool pta_doctor_say_error(enum pta_mark mark, const char *subject, const struct pta_error *error)
{
    pta_doctor_say(mark, subject, error->remedy, "%s", error->cause);
    return false;
}

static int print_help(void)
{
    puts("Usage: ptagent doctor [--pid PID] [--source NAME] [--no-self-test]\n\n"
         "Says what this machine allows and what to change, and tests each source on a known\n"
         "program. The exit status is 0 if all that is available works.\n\n"
         "  --pid PID            Also check that process, which must allow an agent\n"
         "  --source NAME        Test only intel_pt, perf or timer, which must be available\n"
         "  --no-self-test       Only look\n\n"
         "The test of intel_pt also follows --buffer, --psb-period, --timing and --tsc.");
    return 0;
}

int pta_command_doctor(int argc, char **argv)
{
    static const struct option own[] = {
        { "pid", required_argument, NULL, 'p' },
        { "no-self-test", no_argument, NULL, 'n' },
        { PTA_WORKLOAD_FLAG, no_argument, NULL, 'w' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };
    struct pta_error error;
    struct pta_task task = { 0 };
    pid_t pid = 0;
    bool tests = true;
    for (int flag; (flag = pta_next_flag(argc, argv, "p:h", own)) != -1;) {
        if (flag == 'w')
            return pta_workload_run();
        if (flag == 'h' || flag == '?')
            return flag == 'h' ? print_help() : PTA_EXIT_USAGE;
        if (flag == 'p' && pta_parse_pid(optarg, &pid, &error) < 0)
            return pta_cli_fail(&error, PTA_EXIT_USAGE);
        tests &= flag != 'n';
    }
    struct pta_settings settings;
    if (optind < argc) {
        pta_fail(&error, EINVAL, "for a process, use --pid PID", "doctor takes no '%s'",
                 argv[optind]);
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    }
    if (pta_settings_load(&settings, environ, &error) < 0)
        return pta_cli_fail(&error, PTA_EXIT_USAGE);
    if (pid && pta_task_read(pid, &task, &error) < 0)
        return pta_cli_fail(&error, EXIT_FAILURE);

    pta_doctor_machine();
    bool passed = !pid || pta_doctor_process(task.pid);
    passed &= !tests || pta_doctor_self_test(&settings);
    puts(passed ? "\nPassed." : "\nFailed.");
    return passed ? 0 : EXIT_FAILURE;
}
