/* Asks a preloaded ptagent for captures. Without the agent these calls do nothing, and the program
 * needs no library for them. Any thread; a span begins and ends on the same one.
 *
 *     struct ptagent_span span = ptagent_span_begin();
 *     handle(request);
 *     ptagent_span_end(span, request->id, 5000000);
 */
#ifndef PTAGENT_SPANS_H
#define PTAGENT_SPANS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ptagent_span {
    uint64_t began;
};

/* The address of one of the agent's functions, or 0. It is read from the global offset table by
 * hand, since in a program that isn't position-independent the linker would settle on 0 for good.
 */
#define PTAGENT_FIND(pointer, name) \
    __asm__(".weak " #name "\n\tmovq " #name "@GOTPCREL(%%rip), %0" : "=r"(pointer))

static inline struct ptagent_span ptagent_span_begin(void)
{
    uint64_t (*begin)(void);
    struct ptagent_span span = { 0 };
    PTAGENT_FIND(begin, ptagent_span_begin_1);
    if (begin)
        span.began = begin();
    return span;
}

/* Takes a capture if the span lasted at least `threshold_ns`. The label is copied, up to 95 bytes.
 */
static inline void ptagent_span_end(struct ptagent_span span, const char *label,
                                    uint64_t threshold_ns)
{
    void (*end)(uint64_t, const char *, uint64_t);
    PTAGENT_FIND(end, ptagent_span_end_1);
    if (end && span.began)
        end(span.began, label, threshold_ns);
}

/* Takes a capture of this thread's last 100 ms. */
static inline void ptagent_capture(const char *label)
{
    void (*capture)(const char *);
    PTAGENT_FIND(capture, ptagent_capture_1);
    if (capture)
        capture(label);
}

#ifdef __cplusplus
}
#endif
#endif
