/* Durations in nanoseconds, in buckets at most 1/16 of their value wide. Only the range in use
 * takes memory. Zero is empty. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PTA_HISTOGRAM_BITS 4
#define PTA_HISTOGRAM_BUCKETS ((65 - PTA_HISTOGRAM_BITS) << PTA_HISTOGRAM_BITS)

struct pta_histogram {
    uint64_t *counts; /* of buckets first to first + length - 1 */
    uint32_t first, length;
};

static inline uint32_t pta_histogram_bucket(uint64_t ns)
{
    uint32_t shift =
        (uint32_t)(63 - PTA_HISTOGRAM_BITS - __builtin_clzll(ns | 1U << PTA_HISTOGRAM_BITS));
    return (shift << PTA_HISTOGRAM_BITS) + (uint32_t)(ns >> shift);
}

/* The smallest and the largest duration in a bucket. */
uint64_t pta_histogram_low(uint32_t bucket);
uint64_t pta_histogram_high(uint32_t bucket);

/* False if memory is short. */
bool pta_histogram_add(struct pta_histogram *histogram, uint32_t bucket, uint64_t count);
bool pta_histogram_merge(struct pta_histogram *to, const struct pta_histogram *from);
uint64_t pta_histogram_count(const struct pta_histogram *histogram);

/* The middle of the bucket that holds the quantile (0 to 1) of all calls. `cut`, which may be NULL,
 * has calls known only to be at least that long. False if there is no call, or if the true lengths
 * of the cut ones could change the answer. */
bool pta_histogram_quantile(const struct pta_histogram *whole, const struct pta_histogram *cut,
                            double quantile, uint64_t *ns);
void pta_histogram_free(struct pta_histogram *histogram);
