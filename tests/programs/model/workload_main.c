/* Runs the workload on three threads, for recordings. */
#include "tests/programs/model/workload.h"

#include <pthread.h>
#include <stddef.h>

static void *work(void *unused)
{
    run_workload(12);
    return unused;
}

int main(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    work(NULL);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
