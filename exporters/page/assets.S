/* The page's files, joined into two strings. The scripts share one scope, in this order. */
        .section .rodata
        .globl pta_page_first_half, pta_page_second_half
        .hidden pta_page_first_half, pta_page_second_half

pta_page_first_half:
        .incbin "page.html"
        .byte 0

pta_page_second_half:
        .byte 0

        .section .note.GNU-stack, "", @progbits
