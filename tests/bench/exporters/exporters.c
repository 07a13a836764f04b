/* Times each route and format over loopback, on synthetic data: the cost of the exporters and the
 * server, without decoding. Prints the median of several requests, and the most heap in use. */
#include <malloc.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "decode/base/now.h"
#include "tests/unit/exporters/synthetic.h"

#define RUNS 5

struct size {
    const char *name;
    uint64_t calls;
    uint32_t functions;
};

static const struct size sizes[] = { { "small", 1000, 50 }, { "large", 1000000, 10000 } };

static const struct route {
    const char *path, *header;
    bool has_all_calls;
} routes[] = {
    { "/healthz", "", false },
    { "/", "", false },
    { "/status", "", false },
    { "/metrics", "", false },
    { "/metrics", "Accept: application/openmetrics-text", false },
    { "/metrics", "Accept-Encoding: gzip", false },
    { "/functions", "", false },
    { "/functions?format=table&limit=50", "", false },
    { "/profile?format=folded", "", false },
    { "/profile?format=pprof", "", false },
    { "/profile?format=svg", "", false },
    { "/profile?format=tree", "", false },
    { "/profile?format=html", "", false },
    { "/debug/pprof/profile?seconds=1us", "", false },
    { "/trace", "", false },
    { "/trace?limit=0", "", true },
    { "/trace?limit=0", "Accept-Encoding: gzip", true },
    { "/trace?limit=0&format=perfetto", "", true },
    { "/trace?limit=0&format=pftrace", "", true },
    { "/trace?limit=0&format=instructions", "", true },
    { "/trace?format=perf", "", false },
    { "/captures/1", "", false },
};

struct result {
    uint64_t ns, bytes, heap;
};

static uint64_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static struct result fetch(uint16_t port, const struct route *route, bool watch_heap)
{
    static char block[1 << 18];
    struct sockaddr_in address = { AF_INET, htons(port), .sin_addr = { htonl(INADDR_LOOPBACK) } };
    struct result result = { 0 };
    uint64_t heap = heap_in_use(), start = pta_now_ns();
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0)
        abort();
    dprintf(fd, "GET %s HTTP/1.0\r\n%s%s\r\n", route->path, route->header,
            *route->header ? "\r\n" : "");
    for (ssize_t got; (got = read(fd, block, sizeof block)) > 0; result.bytes += (uint64_t)got) {
        if (!result.bytes && block[9] != '2') {
            fprintf(stderr, "%s failed: %.*s\n", route->path, (int)got, block);
            exit(1);
        }
        if (watch_heap)
            result.heap = pta_max(result.heap, pta_since(heap_in_use(), heap));
    }
    result.ns = pta_now_ns() - start;
    close(fd);
    return result;
}

static int by_time(const void *a, const void *b)
{
    return pta_compare(((const struct result *)a)->ns, ((const struct result *)b)->ns);
}

static void measure(uint16_t port, const struct size *size, const struct route *route)
{
    struct result first = fetch(port, route, true), runs[RUNS];
    for (size_t i = 0; i < RUNS; i++)
        runs[i] = fetch(port, route, false);
    qsort(runs, RUNS, sizeof *runs, by_time);
    const struct result *median = &runs[RUNS / 2];
    double ns = (double)median->ns;
    printf("%-35s %-37s %9.2f %11lu %9lu", route->path, route->header, ns / 1e6, first.bytes,
           first.heap / PTA_KIB);
    if (route->has_all_calls)
        printf(" %10.1f", (double)size->calls / ns * 1e3);
    putchar('\n');
}

int main(void)
{
    for (const struct size *size = sizes; size < sizes + PTA_COUNT(sizes); size++) {
        struct synthetic_agent *agent = synthetic_agent_new(size->calls, size->functions);
        struct pta_error error;
        uint16_t port;
        int listener = synthetic_listen(AF_INET, &port);
        if (listener < 0 ||
            synthetic_agent_start(agent, listener, &(struct pta_access_options){ .is_local = true },
                                  &error) < 0)
            return 1;
        printf("\n%s: %lu calls, %u functions\n%-73s %9s %11s %9s %10s\n", size->name, size->calls,
               size->functions, "request", "ms", "bytes", "heap KiB", "M calls/s");
        for (size_t i = 0; i < PTA_COUNT(routes); i++)
            measure(port, size, &routes[i]);
        synthetic_agent_free(agent);
        close(listener);
    }
    return 0;
}
