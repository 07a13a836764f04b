/* The latest calls, which the CPU remembers for compressing their returns. Zero is empty. */
#pragma once

#include <stdint.h>

#define PTA_RETURN_SLOTS 64

struct pta_returns {
    uint32_t top, count;
    uint64_t addresses[PTA_RETURN_SLOTS];
};

static inline void pta_returns_push(struct pta_returns *returns, uint64_t address)
{
    returns->addresses[++returns->top % PTA_RETURN_SLOTS] = address;
    returns->count += returns->count < PTA_RETURN_SLOTS;
}

/* These two need a count above 0. */
static inline uint64_t pta_returns_peek(const struct pta_returns *returns)
{
    return returns->addresses[returns->top % PTA_RETURN_SLOTS];
}

static inline uint64_t pta_returns_pop(struct pta_returns *returns)
{
    returns->count--;
    return returns->addresses[returns->top-- % PTA_RETURN_SLOTS];
}
