/* A 32-bit program that only waits. */
#define I386_PAUSE 29

        .globl _start
_start:
        mov $I386_PAUSE, %eax
        int $0x80
        jmp _start

        .section .note.GNU-stack, "", @progbits
