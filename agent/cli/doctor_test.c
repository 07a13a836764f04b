/* The self-test: each source on a known program, with the real library. */
#include <errno.h>
#include <stdlib.h>

#include "agent/cli/attach.h"
#include "agent/cli/doctor.h"
#include "agent/cli/doctor_subject.h"
#include "agent/doctor/check.h"
#include "decode/base/util.h"

/* Enough for the timer source on a kernel with HZ=100. */
#define SAMPLED_WORK "spin 700000000\n"
#define TIMED_WORK "spin 30000000\n"
#define ROUNDS 9

static int start_continuous(const struct pta_subject *subject, struct pta_error *error)
{
    json_t *answer = pta_subject_ask(subject, "POST", "/start?mode=continuous", error);
    int result = answer ? 0 : -EPROTO;
    json_decref(answer);
    return result;
}

static int check_source(enum pta_source source, bool timed, struct pta_error *verdict)
{
    bool has_calls = source == PTA_SOURCE_INTEL_PT;
    struct pta_subject subject;
    int result = pta_subject_start(&subject, source, true, verdict);
    if (result == 0 && has_calls)
        result = start_continuous(&subject, verdict);
    if (result == 0)
        result = pta_subject_tell(&subject, has_calls ? "calls\n" : SAMPLED_WORK, verdict);
    json_t *trace = result < 0 ? NULL : pta_subject_ask(&subject, "GET", "/trace?limit=0", verdict);
    if (trace && has_calls)
        result = pta_check_known_calls(trace, subject.answer, timed, verdict);
    else if (trace)
        result = pta_check_known_stacks(trace, verdict);
    else if (result == 0)
        result = -EPROTO;
    json_decref(trace);
    pta_subject_stop(&subject);
    return result;
}

static int time_step(struct pta_subject *subject, double *ns, struct pta_error *error)
{
    if (pta_subject_tell(subject, TIMED_WORK, error) < 0)
        return -EPIPE;
    char *rest;
    double steps = (double)strtoull(subject->answer, &rest, 10);
    *ns = (double)strtoull(rest, NULL, 10) / steps;
    return 0;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The two take turns, so that a change in the machine's speed meets both. */
static int say_slowdown(struct pta_subject *bare, struct pta_subject *profiled, const char *when,
                        struct pta_error *error)
{
    double percent[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++) {
        double without, with;
        if (time_step(bare, &without, error) < 0 || time_step(profiled, &with, error) < 0)
            return -EPIPE;
        percent[i] = 100 * (with / without - 1);
    }
    qsort(percent, ROUNDS, sizeof *percent, compare_doubles);
    pta_doctor_say(
        PTA_MARK_OK, "", NULL, "slowdown %s: %.1f%% (the middle half of %d rounds: %.1f to %.1f)",
        when, percent[ROUNDS / 2], ROUNDS, percent[ROUNDS / 4], percent[ROUNDS - 1 - ROUNDS / 4]);
    return 0;
}

static int measure_source(enum pta_source source, struct pta_error *error)
{
    struct pta_subject bare, profiled = { 0 };
    int result = pta_subject_start(&bare, PTA_SOURCE_NONE, false, error);
    if (result == 0)
        result = pta_subject_start(&profiled, source, false, error);
    if (result == 0)
        result = say_slowdown(&bare, &profiled, "at the defaults", error);
    if (result == 0 && source == PTA_SOURCE_INTEL_PT &&
        (result = start_continuous(&profiled, error)) == 0)
        result = say_slowdown(&bare, &profiled, "tracing without pause", error);
    pta_subject_stop(&profiled);
    pta_subject_stop(&bare);
    return result;
}

/* -ENODEV if the source isn't available. */
static int test_source(enum pta_source source, const struct pta_settings *settings)
{
    const char *name = pta_source_names[source];
    struct pta_error verdict;
    int result = check_source(source, settings->trace.tsc, &verdict);
    if (result == -ENODEV) {
        pta_doctor_say(settings->source ? PTA_MARK_FAIL : PTA_MARK_NOTE, name, verdict.remedy,
                       "not available: %s", verdict.cause);
        return result;
    }
    bool is_model = pta_doctor_pt_is_model();
    const char *device = is_model ? ", on a model of the device" : ", on hardware";
    if (result == 0)
        pta_doctor_say(PTA_MARK_OK, name, NULL, "%s%s", verdict.cause,
                       is_model || source == PTA_SOURCE_INTEL_PT ? device : "");
    if (result == 0 && is_model)
        pta_doctor_say(PTA_MARK_NOTE, "", NULL, "slowdown not measured: it would be the model's");
    else if (result == 0)
        result = measure_source(source, &verdict);
    if (result < 0)
        pta_doctor_say_error(PTA_MARK_FAIL, name, &verdict);
    return result < 0 ? -EPROTO : 0;
}

bool pta_doctor_self_test(const struct pta_settings *settings)
{
    static const enum pta_source sources[] = { PTA_SOURCE_INTEL_PT, PTA_SOURCE_PERF,
                                               PTA_SOURCE_TIMER };
    puts("\nSelf-test");
    struct pta_error error;
    struct pta_cargo *cargo = pta_find_cargo(&error);
    if (!cargo)
        return pta_doctor_say_error(PTA_MARK_FAIL, "files", &error);
    pta_doctor_say(PTA_MARK_OK, "files", NULL, "%s", cargo->stub.path);
    free(cargo);
    bool any_passed = false, any_failed = false;
    for (size_t i = 0; i < PTA_COUNT(sources); i++) {
        if (settings->source && settings->source != sources[i])
            continue;
        int result = test_source(sources[i], settings);
        any_passed |= result == 0;
        any_failed |= result == -EPROTO;
    }
    return any_passed && !any_failed;
}
