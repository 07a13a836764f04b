#include "decode/files/crew.h"

#include <pthread.h>
#include <stdlib.h>

void pta_crew_run(unsigned size, void *(*work)(void *context), void *context)
{
    pthread_t *others = size > 1 ? calloc(size - 1, sizeof *others) : NULL;
    unsigned started = 0;
    while (others && started < size - 1 &&
           pthread_create(&others[started], NULL, work, context) == 0)
        started++;
    work(context);
    while (started)
        pthread_join(others[--started], NULL);
    free(others);
}
