/* The state of the target's allocator, glibc's or jemalloc. */
#pragma once

#include <stddef.h>

/* Gives back every page that the allocator can spare, and returns the bytes still allocated. The
 * result doesn't depend on what the calling thread allocated and freed before. */
size_t settle_heap(void);
