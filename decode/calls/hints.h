/* For the few functions that every packet or call passes through. */
#pragma once

#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define PTA_HOT static inline __attribute__((always_inline))
#else /* With a sanitizer's checks, the inner loop would take minutes to compile. */
#define PTA_HOT static inline
#endif
#define PTA_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PTA_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
