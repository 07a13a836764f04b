/* The page's files, joined into two strings. The scripts share one scope, in this order. */
        .section .rodata
        .globl pta_page_first_half, pta_page_second_half
        .hidden pta_page_first_half, pta_page_second_half

pta_page_first_half:
        .ascii "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<style>\n"
        .incbin "page.css"
        .ascii "</style>\n"
        .incbin "page.html"
        .byte 0

pta_page_second_half:
        .ascii "<script>\n\"use strict\";\n"
        .incbin "text.js"
        .incbin "source.js"
        .incbin "flame.js"
        .incbin "lanes.js"
        .incbin "timeline.js"
        .incbin "functions.js"
        .incbin "counters.js"
        .incbin "watches.js"
        .incbin "export.js"
        .incbin "app.js"
        .asciz "</script>\n</html>\n"

        .section .note.GNU-stack, "", @progbits
