/* System calls that pass through no library, so that they leave errno alone and meet no
 * interposer, the agent's own included. Any thread, and signal handlers. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

/* A failure is a negative errno. */
static inline long pta_raw_call(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* A raw call's result as libc gives it: -1 and errno for a failure. */
static inline long pta_raw_to_libc(long result)
{
    if (result >= 0 || result < -4095)
        return result;
    errno = (int)-result;
    return -1;
}

/* The kernel reads a new signal mask before it finds that the operation makes no sense. Inlined, so
 * that a signal handler that calls it stays out of a sanitizer's runtime. */
static inline __attribute__((always_inline)) bool pta_raw_is_readable(uintptr_t address)
{
    address &= ~(uintptr_t)7;
    return address &&
           pta_raw_call(SYS_rt_sigprocmask, -1, (long)address, 0, sizeof(long), 0, 0) == -EINVAL;
}
