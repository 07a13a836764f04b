#include <errno.h>
#include <ftw.h>
#include <linux/perf_event.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "agent/counters/plan.h"
#include "decode/base/util.h"

enum {
    ATOM_TYPE = 10,
    UNCORE_TYPE = 17
};

static char root[] = "/tmp/ptagent-pmus-XXXXXX";
static struct pta_plan *plan;
static struct pta_error error;

static void put(const char *pmu, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s/%s", root, pmu, name);
    for (char *slash = strchr(path + sizeof root, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static void put_core(const char *pmu, const char *type, bool has_slots)
{
    static const char *const events[][3] = {
        { "events/topdown-retiring", "event=0x00,umask=0x80", "event=0xc2,umask=0x0" },
        { "events/topdown-bad-spec", "event=0x00,umask=0x81", "event=0x73,umask=0x0" },
        { "events/topdown-fe-bound", "event=0x00,umask=0x82", "event=0x71,umask=0x0" },
        { "events/topdown-be-bound", "event=0x00,umask=0x83", "event=0x74,umask=0x0" },
    };
    put(pmu, "type", type);
    put(pmu, "format/event", "config:0-7,32-35");
    put(pmu, "format/umask", "config:8-15");
    put(pmu, "format/inv", "config:23");
    put(pmu, "format/ldlat", "config1:0-15");
    put(pmu, "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    for (size_t i = 0; i < PTA_COUNT(events); i++)
        put(pmu, events[i][0], events[i][has_slots ? 1 : 2]);
    if (has_slots)
        put(pmu, "events/slots", "event=0x00,umask=0x4");
}

static int make_machines(void **state)
{
    (void)state;
    if (!mkdtemp(root))
        return -1;
    put_core("server/cpu", "4", true);
    put("server/power", "type", "17");
    put("server/power", "format/event", "config:0-7");
    put("server/power", "events/energy-pkg", "event=0x02");
    put("server/power", "events/energy-pkg.scale", "2.5e-10");
    put("server/intel_pt", "type", "8");
    put_core("hybrid/cpu_core", "4", true);
    put_core("hybrid/cpu_atom", "10", false);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int remove_machines(void **state)
{
    (void)state;
    free(plan);
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int plan_for(const char *machine, const char *list)
{
    static char folder[64];
    snprintf(folder, sizeof folder, "%s/%s", root, machine);
    free(plan);
    return pta_plan_new(&plan, folder, list, &error);
}

static const struct pta_planned_event *event_of(const char *name, const char *pmu)
{
    int counter = pta_plan_find(plan, name);
    for (size_t i = 0; i < plan->event_count; i++)
        if ((int)plan->events[i].counter == counter && strcmp(plan->events[i].pmu, pmu) == 0)
            return &plan->events[i];
    fail_msg("no event %s on %s", name, pmu);
    abort();
}

static const char *leader_of(const char *name, const char *pmu)
{
    return plan->counters[plan->events[event_of(name, pmu)->leader].counter].name;
}

static void spellings_give_perfs_encodings(void **state)
{
    (void)state;
    static const struct {
        const char *spelling, *pmu;
        uint32_t type;
        uint64_t config, config1;
    } cases[] = {
        { "Branches", "cpu", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, 0 },
        { "LLC-load-misses", "cpu", PERF_TYPE_HW_CACHE, 0x10002, 0 },
        { "dTLB-stores", "cpu", PERF_TYPE_HW_CACHE, 0x00103, 0 },
        { "r01c2", "cpu", PERF_TYPE_RAW, 0x1c2, 0 },
        { "alignment-faults", "software", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS, 0 },
        { "mem-loads", "cpu", PERF_TYPE_RAW, 0x1cd, 3 },
        { "cpu/mem-loads,ldlat=30/", "cpu", PERF_TYPE_RAW, 0x1cd, 30 },
        { "CPU/Event=0x1A3,umask=010,inv/", "cpu", PERF_TYPE_RAW, 0x100800aa3, 0 },
        { "cpu/config=0x1234,config1=7/", "cpu", PERF_TYPE_RAW, 0x1234, 7 },
        { "power/energy-pkg/", "power", UNCORE_TYPE, 2, 0 },
    };
    for (size_t i = 0; i < PTA_COUNT(cases); i++) {
        assert_int_equal(plan_for("server", cases[i].spelling), 0);
        const struct pta_encoding *encoding = &event_of(cases[i].spelling, cases[i].pmu)->encoding;
        assert_int_equal(encoding->type, cases[i].type);
        assert_int_equal(encoding->config[0], cases[i].config);
        assert_int_equal(encoding->config[1], cases[i].config1);
    }
    assert_true(plan->counters[pta_plan_find(plan, "power/energy-pkg/")].scale == 2.5e-10);
}

static void lists_are_read_as_people_type_them(void **state)
{
    (void)state;
    const char *list = " {branches, ref-cycles}:u ,, cs, cpu/event=0x3c, umask=1/k,branches:u\r\n";
    assert_int_equal(plan_for("server", list), 0);
    assert_string_equal(leader_of("ref-cycles:u", "cpu"), "branches:u");
    assert_true(event_of("ref-cycles:u", "cpu")->encoding.exclude_kernel);
    assert_true(event_of("cpu/event=0x3c,umask=1/k", "cpu")->encoding.exclude_user);
    assert_int_equal(pta_plan_find(plan, "cycles"), PTA_BASIC_COUNT + 3);
    assert_int_equal(event_of("cycles", "cpu")->kind, PTA_GROUP_DEFAULT);
}

static void wrong_events_are_refused_with_the_valid_ones(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "cycels", "instructions" },
        { "gpu/busy/", "power" },
        { "intel_pt//", "cpu" },
        { "cpu/nothing/", "mem-loads" },
        { "cpu/evnt=1/", "umask" },
        { "cpu/umask=256/", "0 to 0xff" },
        { "cpu/umask=-1/", "0 to 0xff" },
        { "cpu/config=0x1ffffffffffffffff/", "0 to" },
        { "cpu/event=1", "PMU/NAME/" },
        { "cpu//", "mem-loads" },
        { "cycles:p", "u for user" },
        { "{cycles,branches", "{cycles,instructions}" },
        { "cpu/event=1,name=cycles/", "another name" },
        { "cpu/event=1,name=x/,cpu/event=2,name=x/", "another name" },
    };
    for (size_t i = 0; i < PTA_COUNT(cases); i++)
        if (plan_for("server", cases[i][0]) != -EINVAL || !strstr(error.remedy, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], error.remedy);
}

static void too_many_events_are_refused(void **state)
{
    (void)state;
    char list[512] = "";
    for (int i = 0; i < PTA_MAX_COUNTERS; i++)
        snprintf(list + strlen(list), 8, "r%x,", i + 1);
    assert_int_equal(plan_for("server", list), -EINVAL);
    assert_non_null(strstr(error.remedy, "fewer"));
}

static void slots_leads_its_metric_events(void **state)
{
    (void)state;
    assert_int_equal(plan_for("server", "{topdown-be-bound,branches},cpu/event=0,umask=0x80/"), 0);
    assert_string_equal(leader_of("topdown-be-bound", "cpu"), "cpu/slots/");
    assert_string_equal(leader_of("branches", "cpu"), "cpu/slots/");
    assert_string_equal(leader_of("cpu/event=0,umask=0x80/", "cpu"), "cpu/slots/");
    assert_int_equal(event_of("cpu/slots/", "cpu")->kind, PTA_GROUP_ASKED);
    assert_int_equal(pta_plan_find(plan, "cpu/topdown-retiring/"), -1);

    assert_int_equal(plan_for("server", "{topdown-retiring,slots}"), 0);
    assert_string_equal(leader_of("topdown-retiring", "cpu"), "slots");
}

static void names_never_make_an_event_slots_or_a_metric(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "event=0xc2,umask=0x02", "uops_retired.slots" },
        { "event=0xa4,umask=0x01", "topdown.slots_p" },
        { "event=0xa4,umask=0x02", "topdown.backend_bound_slots" },
        { "event=0xa4,umask=0x04", "topdown.bad_spec_slots" },
        { "event=0xa4,umask=0x08", "topdown.br_mispredict_slots" },
        { "event=0xa4,umask=0x10", "topdown.memory_bound_slots" },
        { "event=0xa4,umask=0x80", "slots" },
    };
    for (size_t i = 0; i < PTA_COUNT(cases); i++) {
        char list[128];
        snprintf(list, sizeof list, "cpu/%s,name=%s/", cases[i][0], cases[i][1]);
        assert_int_equal(plan_for("server", list), 0);
        assert_string_equal(leader_of(cases[i][1], "cpu"), cases[i][1]);
        assert_string_equal(leader_of("cpu/topdown-retiring/", "cpu"), "cpu/slots/");
    }
}

static void each_core_type_gets_its_own_events(void **state)
{
    (void)state;
    assert_int_equal(plan_for("hybrid", "topdown-retiring,topdown,{branches,cycles}"), 0);
    assert_int_equal(event_of("branches", "cpu_atom")->encoding.config[0],
                     (uint64_t)ATOM_TYPE << 32 | PERF_COUNT_HW_BRANCH_INSTRUCTIONS);
    assert_string_equal(leader_of("cycles", "cpu_atom"), "branches");
    assert_int_not_equal(event_of("cycles", "cpu_atom")->leader,
                         event_of("cycles", "cpu_core")->leader);
    assert_string_equal(leader_of("cpu_core/topdown-retiring/", "cpu_core"), "cpu_core/slots/");
    assert_string_equal(leader_of("cpu_atom/topdown-retiring/", "cpu_atom"),
                        "cpu_atom/topdown-retiring/");
    assert_int_equal(plan->recipes[1].method, PTA_TOPDOWN_ATOM);
}

static void events_of_other_machines_are_unavailable_not_wrong(void **state)
{
    (void)state;
    assert_int_equal(plan_for("guest", "cpu/event=0x3c/,slots,r1c2,topdown"), 0);
    pta_plan_probe(plan, false);
    assert_int_equal(plan->event_count, PTA_BASIC_COUNT);
    for (size_t i = PTA_BASIC_COUNT; i < plan->counter_count; i++)
        assert_int_equal(plan->counters[i].reason.code, ENOENT);
}

static void any_text_is_planned_or_refused(void **state)
{
    (void)state;
    static const char *const pieces[] = { "cpu", "cpu_atom", "/",       "/",      ",",    "{",
                                          "}",   ":",        "u",       "event=", "0x3c", "name=",
                                          "r",   "slots",    "topdown", "cycles", "..",   "\xff" };
    unsigned seed = 1;
    for (int round = 0; round < 500; round++) {
        char list[256] = "";
        for (int count = rand_r(&seed) % 12; count > 0; count--)
            strncat(list, pieces[(size_t)rand_r(&seed) % PTA_COUNT(pieces)], 16);
        int result = plan_for(round % 2 ? "server" : "hybrid", list);
        assert_true(result == 0 || (result == -EINVAL && error.remedy[0]));
        for (size_t i = 0; result == 0 && i < plan->event_count; i++)
            assert_string_equal(plan->events[i].pmu, plan->events[plan->events[i].leader].pmu);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_give_perfs_encodings),
        cmocka_unit_test(lists_are_read_as_people_type_them),
        cmocka_unit_test(wrong_events_are_refused_with_the_valid_ones),
        cmocka_unit_test(too_many_events_are_refused),
        cmocka_unit_test(slots_leads_its_metric_events),
        cmocka_unit_test(names_never_make_an_event_slots_or_a_metric),
        cmocka_unit_test(each_core_type_gets_its_own_events),
        cmocka_unit_test(events_of_other_machines_are_unavailable_not_wrong),
        cmocka_unit_test(any_text_is_planned_or_refused),
    };
    return cmocka_run_group_tests(tests, make_machines, remove_machines);
}
