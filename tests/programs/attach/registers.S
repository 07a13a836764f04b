/* bool hold_registers(const volatile int *done, bool has_avx512)
 *
 * Fills the general, vector, mask and x87 registers, the red zone, the rounding mode and the
 * direction flag, and checks them over and over until *done. Never enters libc or the kernel. */
#define SPARE rax, rbx, rdx, rbp, r8, r9, r10, r11, r12, r13, r14, r15
#define LOW 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14
#define HIGH 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
#define WORDS 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16
#define ROUND_DOWN 0x3f80
#define ROUND_NEAREST 0x1f80
#define MASK 0x5a5a

        .text
        .globl hold_registers
        .type hold_registers, @function
hold_registers:
        .cfi_startproc
        .irp r, rbx, rbp, r12, r13, r14, r15, rax
        push %\r
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset %\r, 0
        .endr
        movl $ROUND_DOWN, (%rsp)
        ldmxcsr (%rsp)
        fld1
        .irp n, WORDS
        movq $0x7100 + \n, -8 * \n(%rsp)
        .endr
        .irp n, LOW
        vmovdqu pattern + \n(%rip), %ymm\n
        .endr
        test %sil, %sil
        jz 1f
        .irp n, HIGH
        vmovdqu64 pattern + \n(%rip), %zmm\n
        .endr
        mov $MASK, %ecx
        kmovw %ecx, %k3
1:
        .set value, 0x4200
        .irp r, SPARE
        .set value, value + 1
        mov $value, %\r
        .endr
        std

check:
        .set value, 0x4200
        .irp r, SPARE
        .set value, value + 1
        cmp $value, %\r
        jne leave
        .endr
        .irp n, WORDS
        cmpq $0x7100 + \n, -8 * \n(%rsp)
        jne leave
        .endr
        .irp n, LOW
        vxorps pattern + \n(%rip), %ymm\n, %ymm15
        vptest %ymm15, %ymm15
        jnz leave
        .endr
        stmxcsr (%rsp)
        cmpl $ROUND_DOWN, (%rsp)
        jne leave
        fistl (%rsp)
        cmpl $1, (%rsp)
        jne leave
        /* With the direction flag set, scasb steps backwards. */
        mov %rdi, %rcx
        scasb
        xchg %rdi, %rcx
        inc %rcx
        cmp %rdi, %rcx
        jne leave
        test %sil, %sil
        jz 2f
        .irp n, HIGH
        vpcmpneqd pattern + \n(%rip), %zmm\n, %k1
        kortestw %k1, %k1
        jnz leave
        .endr
        kmovw %k3, %ecx
        cmp $MASK, %ecx
        jne leave
2:
        cmpl $0, (%rdi)
        je check
        cmp %eax, %eax
leave:
        sete %al
        cld
        fninit
        vzeroupper
        movl $ROUND_NEAREST, (%rsp)
        ldmxcsr (%rsp)
        .irp r, rcx, r15, r14, r13, r12, rbp, rbx
        pop %\r
        .cfi_adjust_cfa_offset -8
        .endr
        ret
        .cfi_endproc
        .size hold_registers, . - hold_registers

        .section .rodata
pattern:
        .set value, 1
        .rept 96
        .byte value
        .set value, value + 1
        .endr

        .section .note.GNU-stack, "", @progbits
