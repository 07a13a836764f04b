/* Copied into the target, never run here. The borrowed thread only starts the helper. The helper
 * calls functions for the command, over two pipes, and unmaps this code when the command closes
 * them or dies. */
#include <asm/errno.h>
#include <asm/unistd.h>

#include "agent/attach/payload.h"

#define DATA(offset) (.Lstart + PTA_PAYLOAD_CODE_SIZE + (offset))(%rip)
#define MESSAGE(offset) DATA(PTA_PAYLOAD_MESSAGE + (offset))

#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_OP_PRIVATE 133
#define FUTEX_OP_SET_TO_1 (1 << 12)
#define CLOSE_RANGE_UNSHARE 2
#define MADV_DONTFORK 10
#define PR_SET_NAME 15
#define POLLIN 1
#define DEFAULT_MXCSR 0x1f80
#define GREETING_TIMEOUT_MS 1000

.macro system_call number
        mov $\number, %eax
        syscall
.endm

        .section .rodata
        .globl pta_payload_start, pta_payload_end
        .hidden pta_payload_start, pta_payload_end
pta_payload_start:
.Lstart:
        sub $8, %rsp
        call *DATA(PTA_PAYLOAD_ERRNO_LOCATION)
        mov %rax, %rbx
        mov (%rbx), %ebp
        lea DATA(PTA_PAYLOAD_THREAD), %rdi
        xor %esi, %esi
        lea .Lhelper(%rip), %rdx
        xor %ecx, %ecx
        call *DATA(PTA_PAYLOAD_PTHREAD_CREATE)
        mov %eax, DATA(PTA_PAYLOAD_CREATE_ERROR)
        mov %ebp, (%rbx)
        add $8, %rsp
        /* The kernel sets `returned`, from a call made in libc: by then this page may go. */
        lea DATA(PTA_PAYLOAD_RETURNED), %rdi
        mov $FUTEX_WAKE_OP_PRIVATE, %esi
        mov $1, %edx
        xor %r10d, %r10d
        mov %rdi, %r8
        mov $FUTEX_OP_SET_TO_1, %r9d
        mov $__NR_futex, %eax
        jmp *DATA(PTA_PAYLOAD_CALL_AND_RETURN)

.Lhelper:
        endbr64
        sub $24, %rsp
        /* The borrowed thread may have had rounding or floating-point traps set. */
        fninit
        movl $DEFAULT_MXCSR, (%rsp)
        ldmxcsr (%rsp)
        mov DATA(PTA_PAYLOAD_THREAD), %rdi
        call *DATA(PTA_PAYLOAD_PTHREAD_DETACH)
        lea .Lstart(%rip), %rdi
        mov $PTA_PAYLOAD_SIZE, %esi
        mov $MADV_DONTFORK, %edx
        system_call __NR_madvise

        xor %edi, %edi
        mov $-1, %esi
        mov $CLOSE_RANGE_UNSHARE, %edx
        system_call __NR_close_range
        test %eax, %eax
        jnz .Lleave
        .rept 2
        mov %rsp, %rdi
        xor %esi, %esi
        system_call __NR_pipe2
        test %eax, %eax
        jnz .Lleave
        .endr
        /* The name tells the command that the pipes are there. */
        mov $PR_SET_NAME, %edi
        lea .Lname(%rip), %rsi
        system_call __NR_prctl

.Lawait_greeting:
        movl $PTA_HELPER_REQUESTS, (%rsp)
        movl $POLLIN, 4(%rsp)
        mov %rsp, %rdi
        mov $1, %esi
        mov $GREETING_TIMEOUT_MS, %edx
        system_call __NR_poll
        cmp $-EINTR, %eax
        je .Lawait_greeting
        /* The command now holds the only writing end, if it is alive. */
        mov $PTA_HELPER_REQUESTS + 1, %edi
        system_call __NR_close

.Lserve:
        mov $PTA_HELPER_REQUESTS, %edi
        lea MESSAGE(0), %rsi
        mov $PTA_MESSAGE_SIZE, %edx
        system_call __NR_read
        cmp $-EINTR, %eax
        je .Lserve
        cmp $PTA_MESSAGE_SIZE, %eax
        jne .Lleave
        mov MESSAGE(8), %rdi
        mov MESSAGE(16), %rsi
        mov MESSAGE(24), %rdx
        xor %eax, %eax
        call *MESSAGE(0)
        mov %rax, MESSAGE(0)
        call *DATA(PTA_PAYLOAD_ERRNO_LOCATION)
        mov (%rax), %eax
        mov %eax, MESSAGE(32)
        mov $PTA_HELPER_REPLIES, %edi
        lea MESSAGE(0), %rsi
        mov $PTA_MESSAGE_SIZE, %edx
        system_call __NR_write
        cmp $PTA_MESSAGE_SIZE, %eax
        je .Lserve

.Lleave:
        lea DATA(PTA_PAYLOAD_RETURNED), %rdi
        mov $FUTEX_WAIT_PRIVATE, %esi
        xor %edx, %edx
        xor %r10d, %r10d
        system_call __NR_futex
        cmpl $0, DATA(PTA_PAYLOAD_RETURNED)
        je .Lleave
        /* munmap returns to libc, which ends the thread. */
        add $24, %rsp
        lea .Lstart(%rip), %rdi
        mov $PTA_PAYLOAD_SIZE, %esi
        jmp *DATA(PTA_PAYLOAD_MUNMAP)

.Lname:
        .asciz PTA_HELPER_NAME
pta_payload_end:

        .section .note.GNU-stack, "", @progbits
