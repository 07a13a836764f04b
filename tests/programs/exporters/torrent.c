/* For each line of its input, makes more calls or more gaps than a small heap can list.
 *   calls N      calls a function N times
 *   switches N   switches to a coroutine and back N times; each switch is a gap */
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static void leaf(void)
{
    __asm__ volatile("");
}

/* Returns on the other stack, and leaves this one in its place. */
void swap_stacks(void **other);
__asm__(".pushsection .text\n.type swap_stacks, @function\nswap_stacks:\n"
        "xchg %rsp, (%rdi)\nret\n.size swap_stacks, . - swap_stacks\n"
        ".type bounce, @function\nbounce:\nnop\n1: call swap_stacks\njmp 1b\n"
        ".size bounce, . - bounce\n.popsection");
void bounce(void);

int main(void)
{
    static void *stack[8192];
    void *other = &stack[8000];
    stack[8000] = (void *)bounce;
    for (char line[64]; fgets(line, sizeof line, stdin); puts("done"), fflush(stdout)) {
        for (long left = strtol(line + (*line == 'c' ? 5 : 8), NULL, 10); left > 0; left--) {
            if (*line == 'c')
                leaf();
            else
                swap_stacks(&other);
        }
    }
    return 0;
}
