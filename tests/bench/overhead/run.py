#!/usr/bin/python3
"""What the agent costs its host at default settings, beside gperftools and perf.

Usage: tests/bench/overhead/run.py [PART...]
Parts: slowdown samples memory start idle threads, all run by default; and soak, 20 minutes.
"""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench")]
from harness import PROGRAMS, Host, cpu_seconds, environment, free_port, tool
from measure import LIBRARY, QUIET, agent_seconds, preloaded, redis_server

SOURCES = ["perf", "timer"]
ROUNDS = int(os.environ.get("ROUNDS", 5))
SECONDS = int(os.environ.get("SECONDS_EACH", 12))
PERF_RECORD = ["record", "-q", "-N", "-e", "cpu-clock", "-F", "99", "--call-graph", "dwarf,32768"]


def sqlite(rows):
    query = f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
                SELECT count(*) FROM n WHERE printf('%x', i * i) LIKE '%abc%';"""
    return [tool("sqlite3"), ":memory:", query]


PYTHON = "import json\nwhile True: json.loads(json.dumps([{str(i): [i]} for i in range(999)]))"


def resident_mib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def wall_seconds(command, env):
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(command[0], command, env, file_actions=[
        (os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]), 0)
    return time.perf_counter() - start


def slowdown(folder):
    """All sides share one core at the same time, so that the machine's moods hit them alike."""
    profiler = "/usr/lib/x86_64-linux-gnu/libprofiler.so.0"
    assert Path(profiler).exists(), "run: deploy/install-packages bench"
    gperftools = [f"LD_PRELOAD={profiler}", f"CPUPROFILE={folder}/cpu", "CPUPROFILE_FREQUENCY=99"]
    agent = [f"LD_PRELOAD={LIBRARY}", "PTAGENT_LISTEN=0"]
    sides = {"bare": ([], []), "bare again": ([], []), "gperftools": ([], gperftools)}
    sides |= {f"ptagent {source}": ([], [*agent, f"PTAGENT_SOURCE={source}"]) for source in SOURCES}
    sides["perf record"] = ([tool("perf"), *PERF_RECORD, "-o", f"{folder}/data", "--"], [])
    core = str(max(os.sched_getaffinity(0)))
    percents = {name: [] for name in sides}
    for _ in range(ROUNDS):
        runs = {
            name: subprocess.Popen(
                [*prefix, sys.executable, __file__, "--cpu", tool("taskset"), "-c", core]
                + [tool("env"), *variables, *sqlite(10_000_000)],
                stdout=subprocess.PIPE,
                env=environment(),
            )
            for name, (prefix, variables) in sides.items()
        }
        seconds = {name: float(run.communicate()[0]) for name, run in runs.items()}
        for name in sides:
            percents[name].append(100 * (seconds[name] / seconds["bare"] - 1))
    print(f"CPU time added to sqlite3's own thread ({seconds['bare']:.1f} s), {ROUNDS} rounds")
    for name, values in list(percents.items())[1:]:
        print(f"  {name:14} {statistics.median(values):+.2f}%  ({min(values):+.2f} to {max(values):+.2f})")


@contextlib.contextmanager
def loaded_redis(library, **options):
    with redis_server(library, **options) as (host, address):
        load = subprocess.Popen([tool("redis-benchmark"), *address, "-n", "1000000000", "-t", "set", "-q"], **QUIET)
        try:
            yield host
        finally:
            load.kill()
            load.wait()


def perf_per_sample(pid, folder):
    data = f"{folder}/data"
    record = subprocess.Popen([tool("perf"), *PERF_RECORD, "-o", data, "-p", str(pid)], **QUIET)
    time.sleep(SECONDS)
    record.send_signal(signal.SIGINT)
    used = sum(os.wait4(record.pid, 0)[2][:2])
    with open(f"{folder}/script", "w+") as text:
        command = [tool("perf"), "script", "--no-inline", "-i", data]
        script = subprocess.Popen(command, stdout=text, stderr=subprocess.DEVNULL)
        used += sum(os.wait4(script.pid, 0)[2][:2])
        text.seek(0)
        return 1e6 * used / text.read().count("cpu-clock")


def samples(folder):
    print(f"CPU per sample in microseconds, start-up included, {SECONDS} s each")
    programs = {
        "sqlite3": lambda library, **o: contextlib.closing(Host(sqlite(10**9), library, **o)),
        "python3": lambda library, **o: contextlib.closing(Host([tool("python3"), "-c", PYTHON], library, **o)),
        "redis": loaded_redis,
    }
    for name, program in programs.items():
        figures = {}
        for source in SOURCES:
            with program(LIBRARY, source=source) as host:
                time.sleep(SECONDS)
                count = host.json("/functions")["totals"]["stack_samples"]
                figures[f"ptagent {source}"] = 1e6 * agent_seconds(host.pid) / count
        with program(None) as host:
            figures["perf record + script"] = perf_per_sample(host.pid, folder)
        print(f"  {name:8}", ", ".join(f"{side} {value:.1f}" for side, value in figures.items()))


def scrape(host, routes=("/metrics", "/functions", "/trace")):
    for route in routes:
        host.get(route)


def memory(_):
    with loaded_redis(None) as host:
        time.sleep(3)
        bare = resident_mib(host.pid, "VmHWM")
    print(f"Peak resident memory added to redis ({bare:.1f} MiB) in {SECONDS} s under load, scraped")
    for source in SOURCES:
        with loaded_redis(LIBRARY, source=source) as host:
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
    print("Resident memory of redis under load: /metrics each second; more every 10 s")
    with loaded_redis(LIBRARY) as host:
        began = time.monotonic()
        for second in range(1, 20 * 60 + 1):
            time.sleep(max(0, began + second - time.monotonic()))
            scrape(host, ["/metrics"])
            if second % 10 == 0:
                scrape(host, ["/trace", "/functions?seconds=10", "/status", "/profile?format=pprof"])
            if second % 120 == 0:
                print(f"  minute {second // 60:2}: {resident_mib(host.pid):.1f} MiB, {resident_mib(host.pid, 'RssAnon'):.1f} of it anonymous", flush=True)


def main(names):
    if names[:1] == ["--cpu"]:
        child = subprocess.Popen(names[1:], **QUIET)
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        return print(int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9)
    parts = {part.__name__: part for part in (slowdown, samples, memory, start, idle, threads, soak)}
    if not set(names) <= parts.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or list(parts)[:-1]:
            parts[name](folder)


if __name__ == "__main__":
    main(sys.argv[1:])
