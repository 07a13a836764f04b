/* From a list of events to counters and groups. */
#include "agent/counters/plan.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/capture/sysfs.h"
#include "agent/counters/names.h"
#include "decode/base/util.h"

#define LONGEST_LIST 2048
#define DEFAULT_EVENTS "{cycles,instructions,branch-misses,cache-misses}"
/* Of the five events before Ice Lake, as many as fit beside the NMI watchdog with SMT on. */
#define BUBBLES_GROUP_SIZE 3

/* Until the groups are laid out, an event's `leader` is only a tag that its group shares. */
struct planner {
    struct pta_plan *plan;
    struct pta_error *error;
    enum pta_group_kind kind;
    size_t tag;
};

bool pta_next_event(const char **list, char *item, size_t size)
{
    const char *at = *list + strspn(*list, ", \t\r\n");
    size_t length = 0;
    for (bool in_terms = false, in_group = false; *at && (*at != ',' || in_terms || in_group);
         at++) {
        in_terms ^= *at == '/';
        in_group = *at == '{' || (in_group && *at != '}');
        if (!strchr(" \t\r\n", *at) && length < size - 1)
            item[length++] = *at;
    }
    item[length] = '\0';
    *list = at;
    return length;
}

int pta_plan_find(const struct pta_plan *plan, const char *name)
{
    for (size_t i = 0; i < plan->counter_count; i++)
        if (strcasecmp(name, plan->counters[i].name) == 0)
            return (int)i;
    return pta_basic_find(name) < (int)plan->counter_count ? pta_basic_find(name) : -1;
}

static enum pta_topdown_role role_of(const struct pta_plan *plan,
                                     const struct pta_planned_event *event)
{
    int core = pta_pmus_core(&plan->pmus, event->pmu);
    return core < 0 ? PTA_ORDINARY_EVENT : pta_topdown_role(&plan->recipes[core], &event->encoding);
}

int pta_plan_find_input(const struct pta_plan *plan, const struct pta_encoding *encoding)
{
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct pta_planned_event *event = &plan->events[i];
        bool is_modified = event->encoding.exclude_user || event->encoding.exclude_kernel;
        /* A core can't count slots or a metric twice over, with other modifiers. */
        if (pta_same_event(encoding, &event->encoding) &&
            (!is_modified || role_of(plan, event) != PTA_ORDINARY_EVENT))
            return (int)event->counter;
    }
    return -1;
}

size_t pta_plan_group_end(const struct pta_plan *plan, size_t leader)
{
    size_t end = leader;
    while (end < plan->event_count && plan->events[end].leader == leader)
        end++;
    return end;
}

static int refuse_too_many(const struct planner *planner)
{
    pta_fail(planner->error, EINVAL, "ask for fewer events at a time",
             "there is room for %d counters and %d events, the defaults included", PTA_MAX_COUNTERS,
             PTA_MAX_EVENTS);
    return -EINVAL;
}

static int add_counter(struct planner *planner, const struct pta_spelled_event *event,
                       bool is_named)
{
    struct pta_plan *plan = planner->plan;
    if (plan->counter_count == PTA_MAX_COUNTERS)
        return refuse_too_many(planner);
    struct pta_counter *counter = &plan->counters[plan->counter_count++];
    *counter = (struct pta_counter){ .scale = event->scale, .is_named = is_named };
    memcpy(counter->name, event->name, sizeof counter->name);
    return 0;
}

/* To the newest counter. */
static int add_event(struct planner *planner, const struct pta_spelled_event *spelled)
{
    struct pta_plan *plan = planner->plan;
    if (!spelled->pmu[0])
        return 0;
    if (plan->event_count == PTA_MAX_EVENTS)
        return refuse_too_many(planner);
    struct pta_planned_event *event = &plan->events[plan->event_count++];
    *event = (struct pta_planned_event){ .encoding = spelled->encoding,
                                         .kind = planner->kind,
                                         .counter = plan->counter_count - 1,
                                         .leader = planner->tag };
    memcpy(event->pmu, spelled->pmu, sizeof event->pmu);
    return 0;
}

static int add_input(struct planner *planner, const struct pta_spelled_event *input)
{
    if (pta_plan_find_input(planner->plan, &input->encoding) >= 0)
        return 0;
    return add_counter(planner, input, false) < 0 ? -EINVAL : add_event(planner, input);
}

/* By default only where it takes no general counter from the host. */
static int add_topdown(struct planner *planner)
{
    for (size_t core = 0; core < planner->plan->pmus.core_count; core++) {
        const struct pta_topdown_recipe *recipe = &planner->plan->recipes[core];
        if (planner->kind == PTA_GROUP_DEFAULT && recipe->method != PTA_TOPDOWN_METRICS)
            continue;
        for (size_t i = 0; i < recipe->count; i++) {
            planner->tag +=
                !i || (recipe->method == PTA_TOPDOWN_BUBBLES && i == BUBBLES_GROUP_SIZE);
            if (add_input(planner, &recipe->inputs[i]) < 0)
                return -EINVAL;
        }
    }
    return 0;
}

/* Generic events mean the same on every core type, and add up. Others get a counter for each. */
static int add_for_core_types(struct planner *planner, const char *spelling)
{
    const struct pta_pmus *pmus = &planner->plan->pmus;
    for (size_t core = 0; core < pmus->core_count; core++) {
        struct pta_spelled_event event;
        if (pta_event_parse(pmus, spelling, core, &event, planner->error) < 0)
            return -EINVAL;
        uint32_t type = event.encoding.type;
        bool adds_up = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE;
        if (!adds_up)
            snprintf(event.name, sizeof event.name, "%s/%s/", pmus->cores[core], spelling);
        if (!event.pmu[0] || (!adds_up && pta_plan_find(planner->plan, event.name) >= 0))
            continue;
        if ((!(adds_up && core) && add_counter(planner, &event, true) < 0) ||
            add_event(planner, &event) < 0)
            return -EINVAL;
    }
    return 0;
}

static int add_spelling(struct planner *planner, const char *spelling)
{
    struct pta_plan *plan = planner->plan;
    struct pta_spelled_event event;
    if (strcasecmp(spelling, "topdown") == 0)
        return add_topdown(planner);
    if (pta_plan_find(plan, spelling) >= 0)
        return 0;
    if (pta_event_parse(&plan->pmus, spelling, 0, &event, planner->error) < 0)
        return -EINVAL;
    if (strcmp(event.name, spelling) != 0 &&
        (pta_plan_find(plan, event.name) >= 0 || strcmp(event.name, "ipc") == 0 ||
         pta_generic_event(event.name, &(struct pta_encoding){ 0 })))
        return pta_fail(planner->error, EINVAL,
                        "give it another name=", "'%s' is the name of another counter", event.name);
    if (event.is_per_core_type && plan->pmus.core_count > 1)
        return add_for_core_types(planner, spelling);
    return add_counter(planner, &event, true) < 0 ? -EINVAL : add_event(planner, &event);
}

/* {a,b}:u */
static int add_group(struct planner *planner, char *group)
{
    char *modifiers = strchr(group, '}'), member[LONGEST_LIST];
    if (!modifiers || (modifiers[1] && modifiers[1] != ':'))
        return pta_fail(planner->error, EINVAL, "write a group as {cycles,instructions}",
                        "the group '%.100s' is not valid", group);
    *modifiers++ = '\0';
    for (const char *rest = group + 1; pta_next_event(&rest, member, sizeof member / 2);) {
        strncat(member, modifiers, sizeof member / 4);
        if (add_spelling(planner, member) < 0)
            return -EINVAL;
    }
    return 0;
}

static int add_list(struct planner *planner, enum pta_group_kind kind, const char *list)
{
    planner->kind = kind;
    for (char item[LONGEST_LIST]; pta_next_event(&list, item, sizeof item);) {
        planner->tag++;
        if ((*item == '{' ? add_group(planner, item) : add_spelling(planner, item)) < 0)
            return -EINVAL;
    }
    return 0;
}

static void retag(struct pta_plan *plan, size_t from, size_t to)
{
    for (size_t i = 0; i < plan->event_count; i++)
        if (plan->events[i].leader == from)
            plan->events[i].leader = to;
}

/* A core has one slots counter, and metric events work only in its group. */
static void join_metric_groups(struct pta_plan *plan)
{
    const struct pta_planned_event *first = NULL;
    for (size_t i = 0; i < plan->event_count; i++) {
        const struct pta_planned_event *event = &plan->events[i];
        if (role_of(plan, event) == PTA_ORDINARY_EVENT)
            continue;
        first = first ? first : event;
        retag(plan, event->leader, first->leader);
    }
}

static int compare_groups(const struct pta_planned_event *a, const struct pta_planned_event *b)
{
    return a->leader != b->leader ? pta_compare(a->leader, b->leader) : strcmp(a->pmu, b->pmu);
}

static int compare_events(const void *left, const void *right, void *plan)
{
    const struct pta_planned_event *a = left, *b = right;
    int order = compare_groups(a, b);
    if (!order)
        order = (role_of(plan, b) == PTA_SLOTS_EVENT) - (role_of(plan, a) == PTA_SLOTS_EVENT);
    return order ? order : pta_compare(a->counter, b->counter);
}

/* The kernel takes no group that spans hardware PMUs, so each PMU's part is a group of its own. */
static void lay_out_groups(struct pta_plan *plan)
{
    struct pta_planned_event *events = plan->events;
    qsort_r(events, plan->event_count, sizeof *events, compare_events, plan);
    for (size_t leader = 0, end; leader < plan->event_count; leader = end) {
        for (end = leader + 1; end < plan->event_count; end++)
            if (compare_groups(&events[leader], &events[end]) != 0)
                break;
        for (size_t i = leader; i < end; i++) {
            events[i].leader = leader;
            if (events[i].kind == PTA_GROUP_ASKED)
                events[leader].kind = PTA_GROUP_ASKED;
        }
    }
}

static int fill(struct pta_plan *plan, const char *list, struct pta_error *error)
{
    struct planner planner = { .plan = plan, .error = error, .kind = PTA_GROUP_BASIC };
    if (strlen(list) >= LONGEST_LIST)
        return refuse_too_many(&planner);
    for (size_t core = 0; core < plan->pmus.core_count; core++)
        pta_topdown_find(&plan->pmus, plan->pmus.cores[core], &plan->recipes[core]);
    for (enum pta_basic basic = 0; basic < PTA_BASIC_COUNT; basic++) {
        planner.tag++;
        add_spelling(&planner, pta_basic_name(basic));
    }
    if (add_list(&planner, PTA_GROUP_ASKED, list) < 0 ||
        add_list(&planner, PTA_GROUP_DEFAULT, DEFAULT_EVENTS) < 0 || add_topdown(&planner) < 0)
        return -EINVAL;
    join_metric_groups(plan);
    lay_out_groups(plan);
    return 0;
}

int pta_plan_new(struct pta_plan **plan, const char *folder, const char *list,
                 struct pta_error *error)
{
    if (!(*plan = calloc(1, sizeof **plan)))
        return pta_fail_memory(error);
    pta_pmus_find(&(*plan)->pmus, folder);
    int result = fill(*plan, list, error);
    if (result < 0) {
        free(*plan);
        *plan = NULL;
    }
    return result;
}

int pta_plan_of_setting(struct pta_plan **plan, const char *list, struct pta_error *error)
{
    struct pta_error fault = { 0 };
    if (pta_plan_new(plan, PTA_PMU_FOLDER, list, &fault) == 0)
        return 0;
    return pta_fail(error, fault.code, fault.remedy, "PTAGENT_EVENTS: %s", fault.cause);
}

int pta_plan_check_setting(const char *list, struct pta_error *error)
{
    struct pta_plan *plan;
    int result = pta_plan_of_setting(&plan, list, error);
    free(plan);
    return result;
}
