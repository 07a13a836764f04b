"""allowing.py CALL,CALL,... PROGRAM [ARGS]: runs it under a filter that kills for any other call."""

import ctypes
import os
import sys

KILL, ALLOW = ctypes.c_uint32(0x80000000), ctypes.c_uint32(0x7FFF0000)

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(KILL))
for name in sys.argv[1].split(","):
    seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(name.encode()), 0)
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[2], sys.argv[2:])
