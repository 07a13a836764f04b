/* Small arithmetic shared by every part. Any thread. */
#pragma once

#include <stdint.h>

#define PTA_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PTA_KIB (UINT64_C(1) << 10)
#define PTA_MIB (UINT64_C(1) << 20)
#define PTA_MICROSECOND UINT64_C(1000)
#define PTA_MILLISECOND UINT64_C(1000000)
#define PTA_SECOND UINT64_C(1000000000)

static inline uint64_t pta_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t pta_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 where that would be negative. */
static inline uint64_t pta_since(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* value * numerator / denominator without overflow; 0 for a denominator of 0. */
static inline uint64_t pta_scale(uint64_t value, uint64_t numerator, uint64_t denominator)
{
    return denominator ? (uint64_t)((unsigned __int128)value * numerator / denominator) : 0;
}

/* -1, 0 or 1, for qsort. */
static inline int pta_compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}
