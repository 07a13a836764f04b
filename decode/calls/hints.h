/* For the few functions that every packet or call passes through. */
#pragma once

#define PTA_HOT static inline __attribute__((always_inline))
#define PTA_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PTA_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
