/* All that the decoder says about a trace, and comparisons of that. */
#pragma once

#include "decode/pt/decoder.h"
#include "tests/unit/symbols/workshop.h"

#define ROOMY_CACHE (16 << 20)

struct outcome {
    struct pta_report report;
    PTA_ARRAY(struct pta_event) events;
};

/* Feeds it in pieces of up to `longest_piece` bytes, and lists its calls. */
struct outcome outcome_of(struct workshop *shop, struct pta_decoder *decoder,
                          const struct pta_window *window, size_t longest_piece);
/* With a new decoder, and in one piece. */
struct outcome outcome_by(struct workshop *shop, enum pta_engine engine,
                          const struct pta_window *window);
/* Takes over the cursor. Texts are not kept. */
void outcome_list(struct outcome *outcome, struct pta_cursor *cursor);
struct pta_function_stats outcome_row(struct outcome *outcome, uint32_t function);
void outcome_free(struct outcome *outcome);

void assert_same_reports(struct pta_report *a, struct pta_report *b);
void assert_same_outcomes(struct outcome *a, struct outcome *b);
/* Works out every figure anew from the listed calls, and checks that those nest. */
void assert_figures_follow_from_calls(struct outcome *outcome, const struct pta_pt_config *config);
