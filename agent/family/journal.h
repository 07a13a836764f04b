/* With an output file, the archive is a hidden file beside it, so that it survives moments when no
 * agent holds it: an exec, or a wrapper that ends before its child has started. It names the
 * processes that may carry on with it, and the last of them removes it.
 *
 * Threads: the holder of the process's place. */
#pragma once

#include "agent/family/hub.h"

/* Whether the family writes one file, and not one for each process. */
bool pta_shares_output(const struct pta_family *family);
/* Makes the family's archive ready, wherever it is; `create` starts one if there is none. */
void pta_load_archive(struct pta_family *family, bool create);
/* By a family's number, or by pta_process_id. */
bool pta_journal_names(const struct pta_family *family, uint64_t id);
/* The process has handed over everything, and will not write the output. */
void pta_journal_note_left(struct pta_family *family, pid_t pid);
/* For a server that is ending. Names its living members and children, and returns whether there is
 * any process left to write the output again. */
bool pta_journal_bequeath(struct pta_family *family);
void pta_journal_remove(const struct pta_family *family);
