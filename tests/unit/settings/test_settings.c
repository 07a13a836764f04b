#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

#include "agent/settings/settings.h"
#include "agent/settings/watch_list.h"
#include "decode/base/util.h"

static int load(struct pta_settings *settings, const char *entry, struct pta_error *error)
{
    return pta_settings_load(settings, (char *[]){ (char *)entry, NULL }, error);
}

static void defaults_are_local_and_small(void **state)
{
    (void)state;
    struct pta_settings settings;
    char listen[64];
    assert_int_equal(load(&settings, "PTAGENT_RATE=", NULL), 0);
    pta_listen_format(&settings.listen, listen, sizeof listen);
    assert_string_equal(listen, "127.0.0.1:7426");
    assert_true(settings.listen.is_default && settings.trace.tsc && settings.cpu_budget == 0.02);
    assert_int_equal(settings.rate, 99);
    assert_int_equal(settings.memory_bytes, 64 * PTA_MIB);
}

static void spellings_of_one_setting_are_equal(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        { "PTAGENT_LISTEN=9000", "PTAGENT_LISTEN=127.0.0.1:9000" },
        { "PTAGENT_LISTEN=9000", "PTAGENT_LISTEN= http://LocalHost:9000/\r" },
        { "PTAGENT_LISTEN=unix:/run/a", "PTAGENT_LISTEN=UNIX:///run/a" },
        { "PTAGENT_SOURCE=intel_pt", "PTAGENT_SOURCE=\"Intel-PT\"" },
        { "PTAGENT_RATE=1000", "PTAGENT_RATE=1 kHz" },
        { "PTAGENT_TSC=0", "PTAGENT_TSC=False" },
        { "PTAGENT_LABELS=env=prod,zone=a b", "PTAGENT_LABELS=env = prod , zone=a b," },
        { "PTAGENT_LABELS=env=prod,e=1", "PTAGENT_LABELS=env=\"prod\", e='1'" },
        { "PTAGENT_CPU_BUDGET=2%", "PTAGENT_CPU_BUDGET=0.02" },
        { "PTAGENT_DEBUG_DIR=/a:/b", "PTAGENT_DEBUG_DIR=:/a::/b:" },
    };
    for (size_t i = 0; i < PTA_COUNT(pairs); i++) {
        struct pta_settings clean, typed;
        assert_int_equal(load(&clean, pairs[i][0], NULL), 0);
        assert_int_equal(load(&typed, pairs[i][1], NULL), 0);
        for (const struct pta_option *option = pta_options; option->variable; option++)
            assert_memory_equal((char *)&clean + option->offset, (char *)&typed + option->offset,
                                option->size);
    }
}

static void a_wrong_setting_is_named_with_its_remedy(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "PTAGENT_SOURCE=dtrace", "auto, intel_pt, perf, timer" },
        { "PTAGENT_RATE=0", "1 to 10000" },
        { "PTAGENT_LISTEN=70000", "HOST:PORT" },
        { "PTAGENT_LISTEN=example.org:80", "numeric host" },
        { "PTAGENT_LISTEN=0.0.0.0:80", "PTAGENT_TOKEN_FILE" },
        { "PTAGENT_LISTEN=:80", "PTAGENT_TOKEN_FILE" },
        { "PTAGENT_BUFFER=3M", "power of two" },
        { "PTAGENT_BUFFER=32M", "PTAGENT_MEMORY" },
        { "PTAGENT_CPU_BUDGET=2", "%" },
        { "PTAGENT_CPU_BUDGET=1", "%" },
        { "PTAGENT_CPU_BUDGET=0.5", "%" },
        { "PTAGENT_WATCH=a>5ms;b>1s", "commas" },
        { "PTAGENT_WATCH=a>slow", "DURATION" },
        { "PTAGENT_LABELS=a=1,b=2,a=3", "once" },
        { "PTAGENT_LABELS=a\nb", "name=value" },
    };
    for (size_t i = 0; i < PTA_COUNT(cases); i++) {
        struct pta_settings settings;
        struct pta_error error;
        assert_int_equal(load(&settings, cases[i][0], &error), -EINVAL);
        assert_memory_equal(error.cause, cases[i][0], strcspn(cases[i][0], "="));
        assert_non_null(strstr(error.remedy, cases[i][1]));
        assert_null(strchr(error.cause, '\n'));
    }
}

static void watches_keep_the_marks_that_belong_to_names(void **state)
{
    (void)state;
    static const char *const names[] = { "a", "f<int, g<b>>", "T::operator>",
                                         "<fn() -> u8>::call" };
    const char *list = "a >= 5ms, f<int, g<b>>=5ms, T::operator>>5ms, <fn() -> u8>::call:5 MS";
    struct pta_watch_request request;
    for (size_t i = 0; i < PTA_COUNT(names); i++) {
        assert_int_equal(pta_watch_list_next(&list, &request), 1);
        assert_string_equal(request.name, names[i]);
        assert_int_equal(request.threshold_ns, 5 * PTA_MILLISECOND);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_local_and_small),
        cmocka_unit_test(spellings_of_one_setting_are_equal),
        cmocka_unit_test(a_wrong_setting_is_named_with_its_remedy),
        cmocka_unit_test(watches_keep_the_marks_that_belong_to_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
