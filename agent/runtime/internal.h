/* Shared by the runtime's own files. Agent threads only. */
#pragma once

#include "agent/core/core.h"

#define PTA_OVERRIDE __attribute__((visibility("default")))

extern struct pta_link *pta_runtime_link;

/* Until the heap is open, malloc takes from a static area, which is part of the image. */
int pta_malloc_open(size_t limit);
void pta_malloc_close(void);
void pta_malloc_usage(struct pta_heap_usage *usage);

/* Unmaps what the libraries have mapped for themselves since the image was restored. */
void pta_mappings_close(void);

/* Takes away the namespace's destructors and saves its writable data. */
int pta_image_seal(void);
/* Puts every variable of the namespace back as it was saved. No other agent thread may run. */
void pta_image_restore(void);
bool pta_image_has_code(uint64_t start, uint64_t end);
