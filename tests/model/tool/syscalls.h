/* Picks out the system calls that the model answers, or must know of. */
#pragma once

#include "tests/model/tool/base.h"

/* Valgrind's hooks. */
void syscalls_before(ThreadId id, UInt number, UWord *arguments, UInt count);
void syscalls_after(ThreadId id, UInt number, UWord *arguments, UInt count, SysRes result);
void syscalls_note_new_thread(ThreadId creator, ThreadId child);
