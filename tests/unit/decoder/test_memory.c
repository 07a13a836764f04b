/* Any allocation may fail. This program's own allocator refuses them on request. */
#include <errno.h>

#include "tests/unit/decoder/machine.h"
#include "tests/unit/decoder/outcome.h"

static uint64_t refusal_odds;

#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__ /* which have their own */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static bool refuses(void)
{
    static uint64_t seed;
    return refusal_odds && !draw(&seed, refusal_odds);
}

__attribute__((visibility("default"))) void *malloc(size_t size)
{
    return refuses() ? NULL : __libc_malloc(size);
}

__attribute__((visibility("default"))) void *calloc(size_t nmemb, size_t size)
{
    return refuses() ? NULL : __libc_calloc(nmemb, size);
}

__attribute__((visibility("default"))) void *aligned_alloc(size_t alignment, size_t size)
{
    return refuses() ? NULL : __libc_memalign(alignment, size);
}

__attribute__((visibility("default"))) void *realloc(void *ptr, size_t size)
{
    return refuses() ? NULL : __libc_realloc(ptr, size);
}
#endif

static void decode_in_want(struct pta_decoder *decoder, const struct pta_window *window,
                           struct pta_report *report)
{
    struct pta_stream *stream = pta_stream_open(decoder, &window->config);
    for (size_t i = 0; stream && i < window->anchor_count; i++)
        pta_stream_anchor(stream, &window->anchors[i]);
    for (size_t done = 0; stream && done < window->size; done += 1000)
        pta_stream_feed(stream, window->bytes + done, pta_min(1000, window->size - done));
    pta_stream_close(stream);

    struct pta_cursor *cursors[] = { pta_window_calls(decoder, window),
                                     pta_window_instructions(decoder, window) };
    for (size_t i = 0; i < PTA_COUNT(cursors); i++) {
        struct pta_event event;
        for (int result = 1; cursors[i] && (result > 0 || result == -EAGAIN);)
            result = cursors[i]->next(cursors[i], &event);
        pta_cursor_close(cursors[i]);
    }
    pta_decoder_collect(decoder, report);
}

static void failed_allocations_lose_calls_but_leave_the_decoder_whole(void **state)
{
    struct workshop *shop = *state;
    struct machine machine;
    machine_build(&machine, shop, 1);
    for (uint64_t round = 0; round < 150; round++) {
        uint64_t seed = round;
        struct machine_run run =
            machine_run(&machine, random_habits(&seed), seed, 3 * PTA_KIB, 9000);
        struct pta_window window = machine_window(&run);
        window.anchors = run.anchors.items;
        window.anchor_count = run.anchors.count;
        struct outcome true_outcome = outcome_by(shop, PTA_ENGINE_FAST, &window);
        struct pta_decoder *decoder = pta_decoder_new(shop->space, PTA_ENGINE_FAST, ROOMY_CACHE);
        struct pta_report report = { .catalog = &shop->catalog };
        refusal_odds = 2 + round;
        decode_in_want(decoder, &window, &report);
        refusal_odds = 0;
        assert_true(report.totals[PTA_TOTAL_INSTRUCTIONS] <= run.instructions);
        struct outcome afterwards = outcome_of(shop, decoder, &window, SIZE_MAX);
        assert_same_outcomes(&true_outcome, &afterwards);
        outcome_free(&true_outcome);
        outcome_free(&afterwards);
        pta_report_clear(&report);
        pta_decoder_free(decoder);
        machine_run_free(&run);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { workshop_test(
        failed_allocations_lose_calls_but_leave_the_decoder_whole) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
