#include <unistd.h>

int plugin_work(void)
{
    return usleep(30000) + 1;
}
