#!/usr/bin/python3
"""What the agent costs its host at default settings, beside gperftools and perf.

Usage: tests/bench/overhead/run.py [PART...]
Parts: slowdown samples memory start idle threads, all run by default; and soak, 20 minutes.
"""

import os
import re
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench")]
from harness import PROGRAMS, cpu_seconds, environment, free_port, tool
from measure import LIBRARY, preloaded
from per_sample import samples
from slowdown import slowdown
from workloads import redis

SOURCES = ["perf", "timer"]
SECONDS = int(os.environ.get("SECONDS_EACH", 12))


def resident_mib(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def wall_seconds(command, env):
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(command[0], command, env, file_actions=[
        (os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]), 0)
    return time.perf_counter() - start


def scrape(host, routes=("/metrics", "/functions", "/trace")):
    for route in routes:
        host.get(route)


def memory(_):
    with redis(None) as host:
        time.sleep(3)
        bare = resident_mib(host.pid, "VmHWM")
    print(f"Peak resident memory added to redis ({bare:.1f} MiB) in {SECONDS} s under load, scraped")
    for source in SOURCES:
        with redis(LIBRARY, source=source) as host:
            for _ in range(SECONDS // 3):
                time.sleep(3)
                scrape(host)
            print(f"  {source:8} {resident_mib(host.pid, 'VmHWM') - bare:.1f} MiB")


def start(_):
    bare, agent = environment(), environment(LIBRARY, listen=free_port())
    added = [1e3 * (wall_seconds(["/bin/true"], agent) - wall_seconds(["/bin/true"], bare)) for _ in range(1000)]
    print(f"Added to /bin/true: median {statistics.median(added):.2f} ms, mean {statistics.mean(added):.2f} ms")


def idle(_):
    print(f"Share of a core while the host is idle, over {SECONDS} s")
    for source in SOURCES:
        with preloaded([tool("cat")], source=source) as host:
            time.sleep(2)
            before = cpu_seconds(host.pid)
            time.sleep(SECONDS)
            print(f"  {source:8} {100 * (cpu_seconds(host.pid) - before) / SECONDS:.3f}%")


def threads(_):
    print("Many threads: the agent's share of a core with its cost on host threads, and its heap")
    for source in SOURCES:
        for command, linger in [("keep 2000", SECONDS), ("churn 100000", 0)]:
            with preloaded([PROGRAMS / "crowd"], source=source) as host:
                host.tell(command)
                assert host.hear() == "done"
                time.sleep(linger)
                cost = host.json("/status")["cost"]
                print(f"  {source:8} {command:13} {100 * cost['cpu_share']:.2f}% over "
                      f"{cost['uptime_ns'] / 1e9:.1f} s, {cost['heap_bytes'] / 2**20:.1f} MiB")


def soak(_):
    print("Anonymous resident memory of redis under load: /metrics each second; more every 10 s")
    with redis(LIBRARY) as host:
        began = time.monotonic()
        for second in range(1, 20 * 60 + 1):
            time.sleep(max(0, began + second - time.monotonic()))
            scrape(host, ["/metrics"])
            if second % 10 == 0:
                scrape(host, ["/trace", "/functions?seconds=10", "/status", "/profile?format=pprof"])
            if second % 60 == 0:
                count = host.metrics()["ptagent_stack_samples_total"]
                print(f"  minute {second // 60:2}: {resident_mib(host.pid, 'RssAnon'):.2f} MiB, {count:.0f} samples", flush=True)


def main(names):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hosts are ended too
    parts = {part.__name__: part for part in (slowdown, samples, memory, start, idle, threads, soak)}
    if not set(names) <= parts.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or list(parts)[:-1]:
            parts[name](folder)


if __name__ == "__main__":
    main(sys.argv[1:])
