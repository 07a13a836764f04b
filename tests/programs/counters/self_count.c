/* Counts its own work through ptagent.h, and prints JSON. Valid as strict C and as C++.
 * Usage: self_count TYPE CONFIG [RIVALS], where rivals are further events that want the PMU. */
#include <ptagent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PAGES = 200,
    PAGE = 4096,
    MOST_RIVALS = 16
};

static struct ptagent_counter counter;

/* 100 million instructions, and a fault for each page. */
static double count_work(void)
{
    static volatile char pages[2 * PAGES * PAGE] __attribute__((aligned(PAGE)));
    static int next;
    struct ptagent_reading before, after;
    long rounds = 50000000;
    ptagent_counter_read(&counter, &before);
    __asm__ __volatile__("1: dec %0; jnz 1b" : "+r"(rounds));
    for (int i = 0; i < PAGES; i++)
        pages[next++ * PAGE] = 1;
    ptagent_counter_read(&counter, &after);
    return ptagent_counted(&before, &after) * pages[0];
}

static int reads_by_call_alone(void)
{
    struct ptagent_reading reading;
    return ptagent_counter_rdpmc(&counter, &reading) == -EAGAIN &&
           ptagent_counter_read(&counter, &reading) == 0 && reading.value > 0;
}

static void *read_elsewhere(void *result)
{
    *(int *)result = reads_by_call_alone();
    return NULL;
}

static int child_can_read(void)
{
    int status = 1;
    if (fork() == 0) {
        int can_read = reads_by_call_alone();
        ptagent_counter_close(&counter);
        _exit(!can_read);
    }
    wait(&status);
    return status == 0;
}

int main(int argc, char **argv)
{
    struct ptagent_counter rivals[MOST_RIVALS];
    struct ptagent_reading fast = { 0, 0, 0 }, slow = { 0, 0, 0 };
    uint32_t type = (uint32_t)strtoul(argv[1], NULL, 0);
    uint64_t config = strtoull(argv[2], NULL, 0);
    int result = ptagent_counter_open(&counter, type, config), elsewhere = 0;
    if (result < 0)
        return printf("{\"error\": %d}\n", -result) < 0;
    for (long i = 0; argc > 3 && i < strtol(argv[3], NULL, 10) && i < MOST_RIVALS; i++)
        ptagent_counter_open(&rivals[i], type, config);

    double counted = count_work();
    int by_rdpmc = ptagent_counter_rdpmc(&counter, &fast) == 0;
    if (read(counter.fd, &slow, sizeof slow) < 0)
        return 1;
    ptagent_counter_enable(&counter, 0);
    double while_disabled = count_work();
    ptagent_counter_enable(&counter, 1);
    pthread_t thread;
    if (pthread_create(&thread, NULL, read_elsewhere, &elsewhere) || pthread_join(thread, NULL))
        return 1;
    int in_child = child_can_read();
    ptagent_counter_close(&counter);
    struct ptagent_reading none;
    int after_close = -ptagent_counter_read(&counter, &none);
    printf("{\"counted\": %.0f, \"while_disabled\": %.0f, \"by_rdpmc\": %d, \"rdpmc_lag\": %lld, "
           "\"waited_ns\": %lld, \"elsewhere\": %d, \"in_child\": %d, \"after_close\": %d}\n",
           counted, while_disabled, by_rdpmc, (long long)(slow.value - fast.value),
           (long long)(slow.enabled_ns - slow.running_ns), elsewhere, in_child, after_close);
    return 0;
}
