/* Preloaded after the agent, which is paused around this call: it lasts until a line of input. */
#include <stdio.h>
#include <unistd.h>

int chroot(const char *path)
{
    puts(path);
    fflush(stdout);
    return getchar() == '\n' ? 0 : -1;
}
