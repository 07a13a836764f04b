/* Built with AddressSanitizer: allocates until its input ends, then looks for leaks. */
#include <poll.h>
#include <stdlib.h>

int main(void)
{
    while (poll(&(struct pollfd){ .events = POLLIN }, 1, 1) == 0)
        for (int i = 0; i < 2000; i++) {
            void *volatile memory = malloc(64);
            free(memory);
        }
    return 0;
}
