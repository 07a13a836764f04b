/* The stub's side of attaching, without an injector: the program loads it itself. */
#include <dlfcn.h>
#include <sys/stat.h>

#include "agent/stub/attach.h"
#include "tests/programs/host/cases.h"

static void await(const struct pta_agent_status *status, int state)
{
    while (status->state != state) {
        CHECK(status->error.code == 0);
        usleep(200);
    }
}

static void await_being_alone(void)
{
    for (struct stat tasks; stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 3;)
        usleep(200);
}

static void read_pages(long *mapped, long *resident)
{
    char text[128] = "", *rest;
    int file = open("/proc/self/statm", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    *mapped = strtol(text, &rest, 10);
    *resident = strtol(rest, &rest, 10);
    *resident -= strtol(rest, NULL, 10); /* those of files */
}

CASE(attaches_itself)
{
    void *stub = dlopen(case_arguments[0], RTLD_NOW | RTLD_LOCAL);
    CHECK(stub);
    const struct pta_agent_status *status = dlsym(stub, "ptagent_status");
    __typeof__(&ptagent_attach) attach = dlsym(stub, "ptagent_attach");
    __typeof__(&ptagent_detach) detach = dlsym(stub, "ptagent_detach");
    CHECK(status->state == PTA_AGENT_IDLE);
    static struct pta_attach_request request;
    CHECK(attach(&request) == -EPROTO);
    request.size = sizeof request;
    CHECK(pta_settings_load(&request.settings, environ, NULL) == 0);

    long mapped = 0, resident = 0, mapped_at_end, resident_at_end;
    for (int i = -5; i < rounds(20); i++) {
        if (i == 0)
            read_pages(&mapped, &resident);
        CHECK(attach(&request) == 0);
        CHECK(attach(&request) == -EALREADY);
        if (i < 0 || i % 4) {
            await(status, PTA_AGENT_RECORDING);
            burn(5 * PTA_MILLISECOND);
        }
        detach();
        await(status, PTA_AGENT_IDLE);
        await_being_alone();
    }
    read_pages(&mapped_at_end, &resident_at_end);
    printf("pages gained: %ld mapped, %ld resident\n", mapped_at_end - mapped,
           resident_at_end - resident);
}
