/* Forks while the loader's lock is held. */
#include <sys/wait.h>
#include <unistd.h>

__attribute__((constructor)) static void fork_on_load(void)
{
    usleep(2000);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}
