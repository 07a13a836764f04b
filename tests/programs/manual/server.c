/* The ./server of the manual's examples. It handles as many requests as its argument says, or goes
 * on for ever, and rests between them. */
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) static void parse(void)
{
    for (volatile int round = 0; round < 50000; round++)
        continue;
}

__attribute__((noipa)) static int handle_request(long request)
{
    parse();
    return request % 20 == 19 ? usleep(10000) + 1 : 1;
}

int main(int argc, char **argv)
{
    long requests = argc > 1 ? strtol(argv[1], NULL, 10) : -1;
    for (long request = 0; request != requests; request += handle_request(request))
        usleep(2000);
    return 0;
}
