#include "decode/model/histogram.h"

#include <stdlib.h>
#include <string.h>

#include "decode/base/util.h"

static uint32_t shift_of(uint32_t bucket)
{
    return (uint32_t)pta_since(bucket >> PTA_HISTOGRAM_BITS, 1);
}

uint64_t pta_histogram_low(uint32_t bucket)
{
    uint32_t shift = shift_of(bucket);
    return (uint64_t)(bucket - (shift << PTA_HISTOGRAM_BITS)) << shift;
}

uint64_t pta_histogram_high(uint32_t bucket)
{
    return pta_histogram_low(bucket) + ((UINT64_C(1) << shift_of(bucket)) - 1);
}

static bool cover(struct pta_histogram *histogram, uint32_t first, uint32_t end)
{
    if (histogram->length) {
        first = (uint32_t)pta_min(first, histogram->first);
        end = (uint32_t)pta_max(end, histogram->first + histogram->length);
    }
    if (end - first == histogram->length)
        return true;
    uint64_t *counts = calloc(end - first, sizeof *counts);
    if (!counts)
        return false;
    if (histogram->length)
        memcpy(counts + (histogram->first - first), histogram->counts,
               histogram->length * sizeof *counts);
    free(histogram->counts);
    *histogram = (struct pta_histogram){ counts, first, end - first };
    return true;
}

bool pta_histogram_add(struct pta_histogram *histogram, uint32_t bucket, uint64_t count)
{
    const struct pta_histogram one = { &count, bucket, 1 };
    return pta_histogram_merge(histogram, &one);
}

bool pta_histogram_merge(struct pta_histogram *to, const struct pta_histogram *from)
{
    if (from->length && !cover(to, from->first, from->first + from->length))
        return false;
    for (uint32_t i = 0; i < from->length; i++)
        to->counts[from->first - to->first + i] += from->counts[i];
    return true;
}

uint64_t pta_histogram_count(const struct pta_histogram *histogram)
{
    uint64_t count = 0;
    for (uint32_t i = 0; i < histogram->length; i++)
        count += histogram->counts[i];
    return count;
}

bool pta_histogram_quantile(const struct pta_histogram *whole, const struct pta_histogram *cut,
                            double quantile, uint64_t *ns)
{
    static const struct pta_histogram none;
    cut = cut ? cut : &none;
    double position = quantile * (double)(pta_histogram_count(whole) + pta_histogram_count(cut));
    uint64_t rank = pta_max(1, (uint64_t)(position + 0.999999));

    /* The highest possible answer has every cut call endless. */
    uint64_t shorter = 0;
    uint32_t at = 0;
    while (at < whole->length && shorter + whole->counts[at] < rank)
        shorter += whole->counts[at++];
    if (at == whole->length)
        return false;
    uint32_t bucket = whole->first + at;

    /* The lowest has each only as long as was seen; the two must agree. */
    for (uint32_t i = 0; i < cut->length && cut->first + i < bucket; i++)
        shorter += cut->counts[i];
    uint64_t low = pta_histogram_low(bucket);
    *ns = low + (pta_histogram_high(bucket) - low) / 2;
    return shorter < rank;
}

void pta_histogram_free(struct pta_histogram *histogram)
{
    free(histogram->counts);
    *histogram = (struct pta_histogram){ 0 };
}
