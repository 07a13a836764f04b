/* The parts of Valgrind's core that the model needs beyond the tool interface. */
#pragma once

#include <pub_tool_basics.h>

/* The program's descriptors are below this number, Valgrind's own from it up. */
extern Int VG_(fd_hard_limit);
extern Int VG_(fd_soft_limit); /* the RLIMIT_NOFILE that the program sees */
Int VG_(safe_fd)(Int fd);
void VG_(discard_translations)(Addr start, ULong size, const HChar *who);

/* The linker's --wrap puts the model in front of these. */
void __real_vgPlain_client_syscall(ThreadId id, UInt reason);
void __wrap_vgPlain_client_syscall(ThreadId id, UInt reason);
ULong __wrap_vgPlain_di_notify_mmap(Addr address, Bool allow_valgrind_file, Int fd);
