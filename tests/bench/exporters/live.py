#!/usr/bin/python3
"""Times answers that are made from real data.

trace:  /trace with Intel PT. On the model the agent would run under Valgrind, so bench_replay
        feeds the model's recordings to the agent's store, decoder and server, natively.
routes: each route of an agent in a loaded redis, with the perf source and default settings.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench", "bench/decode")]
from harness import PROGRAMS, PTMODEL, Client, cpu_seconds, tool
from measure import QUIET, agent_seconds, redis_server
from programs import PROGRAMS as WORKLOADS
from programs import command_of

RUNS = 7
ROUTES = [
    *("/healthz", "/", "/metrics", "/status", "/counters", "/watch", "/captures"),
    *("/functions", "/functions?format=table"),
    *(f"/profile?format={name}" for name in ("folded", "pprof", "svg", "tree", "html")),
    "/debug/pprof/profile?seconds=1us",
    *("/trace", "/trace?format=perfetto", "/trace?format=pftrace", "/trace?limit=0"),
]


def measure(client, path, read_cpu, budget=None):
    """Cells for the median and the longest wait and the median CPU time, and the last answer."""
    waits, costs = [], []
    for _ in range(RUNS):
        used, began = read_cpu(), time.perf_counter()
        body = client.get(path)
        waits.append(time.perf_counter() - began)
        costs.append(read_cpu() - used)
        if budget:  # an agent in debt paces its answers
            time.sleep(1.5 * costs[-1] / budget)
    figures = statistics.median(waits), max(waits), statistics.median(costs)
    return " | ".join(f"{seconds * 1e3:.1f}" for seconds in figures), body


@contextlib.contextmanager
def replay(recording, threads):
    command = [PROGRAMS / "bench_replay", recording, str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield Client(int(server.stdout.readline().rsplit(b":", 1)[1])), server.pid


def time_trace(options):
    print("| Program | Busy threads | Median ms | Most | CPU ms | Calls | Samples | Threads with calls |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory(prefix="ptagent-bench-") as folder:
        for name in options.programs:
            recording = options.recordings and options.recordings / f"{name}-mtc.data"
            if not recording:
                recording = Path(folder) / "trace.data"
                model = [PTMODEL, "--record", recording, "--timing", "mtc", "--max-bytes", "16M"]
                subprocess.run([*model, *command_of(name, Path(folder))], check=True, **QUIET)
            for threads in options.threads:
                with replay(recording, threads) as (client, pid):
                    cells, body = measure(client, "/trace", lambda pid=pid: cpu_seconds(pid))
                kinds = [[s["kind"] for s in thread["samples"]] for thread in json.loads(body)["threads"]]
                calls, samples = (sum(own.count(kind) for own in kinds) for kind in ("call", "stack"))
                traced = sum("call" in own for own in kinds)
                print(f"| {name} | {threads} | {cells} | {calls:,} | {samples:,} | {traced} |", flush=True)


def time_routes(options):
    with redis_server(source="perf") as (host, address):
        load = [tool("redis-benchmark"), *address, "-l", "-t", "set,get,lrange_100", "-q"]
        with subprocess.Popen(load, **QUIET) as client:
            try:
                time.sleep(options.seconds)
            finally:
                client.kill()
        samples = host.json("/functions?limit=1")["totals"]["stack_samples"]
        print(f"| Request, {samples:,} samples | Median ms | Most | CPU ms | KB |")
        print("|---" * 5 + "|")
        for path in ROUTES:
            cells, body = measure(host, path, lambda: agent_seconds(host.pid), budget=0.02)
            print(f"| `{path}` | {cells} | {len(body) / 1e3:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("trace", "routes"))
    parser.add_argument("--programs", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--recordings", type=Path, help="a folder of PROGRAM-mtc.data, of 16M or more")
    parser.add_argument("--seconds", type=float, default=60, help="of load before the routes are timed")
    options = parser.parse_args()
    (time_trace if options.part == "trace" else time_routes)(options)


if __name__ == "__main__":
    main()
