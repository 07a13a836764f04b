/* This process's place in its family: it serves the family's address, or answers to the process
 * that does. Owns the HTTP thread and the metrics.
 *
 * Threads: everything here is called on the decode thread. */
#pragma once

#include "agent/core/core.h"
#include "exporters/http/backend.h"
#include "exporters/prometheus/readings.h"

struct pta_family;

/* `local` answers for this process alone; its with_metrics is NULL. NULL if memory is short. */
struct pta_family *pta_family_new(struct pta_link *link, struct pta_backend *local);
/* Starts serving, or joins. Fails if the address can't be had; the agent then steps aside. */
int pta_family_start(struct pta_family *family, struct pta_error *error);
/* What this process did since the last call: about once a second, and not while it is idle. */
void pta_family_publish(struct pta_family *family, const struct pta_report *delta,
                        const struct pta_readings *readings);
/* Passes on what was published, as far as that goes without waiting, and then sets the link's
 * `flushed` to `number`. */
void pta_family_flush(struct pta_family *family, uint32_t number);
/* Joins the HTTP thread and closes every descriptor, calling `cancel_jobs` on the way. After a
 * pause, pta_family_start carries on. `total` is all that this process has recorded, to hand over
 * when it is ending. */
void pta_family_stop(struct pta_family *family, enum pta_stop why, const struct pta_report *total,
                     void (*cancel_jobs)(struct pta_backend *local));
bool pta_family_is_serving(const struct pta_family *family);
void pta_family_free(struct pta_family *family);
