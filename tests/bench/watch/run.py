#!/usr/bin/python3
"""What a watch costs at default settings, and whether it catches what it should."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench")]
from harness import PROGRAMS, tool
from measure import QUIET, agent_seconds, median_and_range, preloaded, redis_server

ROUNDS = 11
PAIRS = 50


def command(host, line):
    host.tell(line)
    return [int(word) for word in host.hear().split()]


def planted():
    with preloaded([PROGRAMS / "slow_calls"], watch="handle_request>30ms") as host:
        truth = command(host, "serve 5000")
        captures = host.json("/captures")["captures"]
        (watch,) = host.json("/watch")["watches"]
    errors = [abs(c["duration_ns"] / ns - 1) for c, ns in zip(captures, truth)]
    print(f"5 slow calls among 5,000: {len(captures)} captures, {watch['calls']} calls timed, "
          f"durations within {100 * max(errors):.2f}%")


def per_call():
    with preloaded([PROGRAMS / "slow_calls"]) as host:
        added = []
        for _ in range(ROUNDS):
            (bare,) = command(host, "even 50")
            host.json("/watch?function=tick&slower_than=10ms", "POST")
            added.append((command(host, "even 50")[0] - bare) / 50e3)
            host.json("/watch", "DELETE")
    print(f"Cost of a timed call: {statistics.median(added):.1f} us")


def paired(host, watch, measure):
    """Percent lost with the watch, each time between two runs without it."""
    losses = []
    before = measure()
    for _ in range(PAIRS):
        host.json(f"/watch?{watch}", "POST")
        watched = measure()
        (answer,) = host.json("/watch")["watches"]
        host.json("/watch", "DELETE")
        after = measure()
        losses.append(100 * (1 - 2 * watched / (before + after)))
        before = after
    figures = "{:.2f}% (95%: {:.2f} to {:.2f})".format(*median_and_range(losses))
    return (f"{before:,.0f} a second, loses {figures}; timed share {answer['timed_share']:.4f}, "
            f"resolution {answer['resolution_ns'] / 1e6:.1f} ms")


def idle():
    with preloaded([PROGRAMS / "slow_calls"], watch="tick>5ms") as host:
        before = agent_seconds(host.pid)
        time.sleep(5)
        print(f"A 5 ms watch that is never hit: {(agent_seconds(host.pid) - before) * 20:.2f}% of a core")


def hot():
    with preloaded([PROGRAMS / "slow_calls"]) as host:
        rate = lambda: 4e6 / command(host, "even 4000000")[0] * 1e9
        print("Hot function:", paired(host, "function=tick&slower_than=10ms", rate))


def redis():
    watch = "function=processCommand&slower_than=10ms"
    with redis_server() as (host, address):
        load = [tool("redis-benchmark"), *address, "-t", "set", "-q", "-n"]

        def served():
            text = subprocess.check_output([tool("redis-cli"), *address, "INFO", "stats"], text=True)
            return int(re.search(r"total_commands_processed:(\d+)", text)[1]), time.monotonic()

        def rate():
            first, began = served()
            time.sleep(0.4)
            last, ended = served()
            return (last - first) / (ended - began)

        with subprocess.Popen([*load, "1000000000"], **QUIET) as client:
            print("redis requests:", paired(host, watch, rate))
            host.json(f"/watch?{watch}", "POST")
            earlier = len(host.json("/captures")["captures"])
            for _ in range(5):
                time.sleep(0.5)
                subprocess.run([tool("redis-cli"), *address, "DEBUG", "SLEEP", "0.02"], **QUIET)
            time.sleep(0.1)
            captures = host.json("/captures")["captures"][earlier:]
            client.kill()
    print("Five 20 ms commands under load:",
          ", ".join(f"{c['duration_ns'] / 1e6:.1f} ms in {c['culprit']}" for c in captures))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, per_call, idle, hot, redis)}
    for name in sys.argv[1:] or parts:
        parts[name]()
