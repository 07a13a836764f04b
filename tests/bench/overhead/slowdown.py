"""CPU time that a profiler adds to the profiled thread.

All sides run the same query on one core at the same time, so that the machine's moods hit them
alike. Where its pages happen to lie makes one process faster than another by more than any
profiler costs, so there are many short rounds, each with new processes.
"""

import contextlib
import os
import random
import statistics
from pathlib import Path

from harness import PROGRAMS, Host, tool
from measure import LIBRARY, median_and_range
from workloads import PERF_RECORD, query

ROUNDS = int(os.environ.get("ROUNDS", 100))
ROWS = 500_000
GPERFTOOLS = "/usr/lib/x86_64-linux-gnu/libprofiler.so.0"
CORE = max(os.sched_getaffinity(0))


class Side:
    """A sqlite3 that waits for queries."""

    def __init__(self, prefix=(), library=None, **options):
        self.host = Host([*prefix, tool("sqlite3"), ":memory:"], library, **options)
        self.has_agent = library == LIBRARY

    def warm_up(self):
        if self.has_agent:
            self.host.ready()
        # As the child of a prefix, it has a PID of its own.
        self.host.tell(".shell echo $PPID")
        self.pid = int(self.host.hear())
        os.sched_setaffinity(self.pid, {CORE})
        self.host.tell(query(ROWS // 20))
        self.host.hear()

    def thread_ns(self):
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0])


def one_round(sides):
    """Each side's CPU time for the query."""
    with contextlib.ExitStack() as stack:
        started = {}
        for name, options in random.sample(list(sides.items()), len(sides)):
            started[name] = Side(**options)
            stack.callback(started[name].host.close)
        for side in started.values():
            side.warm_up()
        before = {name: side.thread_ns() for name, side in started.items()}
        for side in started.values():
            side.host.tell(query(ROWS))
        for side in started.values():
            side.host.hear()
        return {name: side.thread_ns() - before[name] for name, side in started.items()}


def percent_over(rounds, name, bases):
    percents = [100 * (ns[name] / statistics.mean(ns[base] for base in bases) - 1) for ns in rounds]
    return "{:+.2f}% ({:+.2f} to {:+.2f})".format(*median_and_range(percents))


def slowdown(folder):
    assert Path(GPERFTOOLS).exists(), "run: deploy/install-packages bench"
    sides = {
        "bare": {},
        "bare again": {},
        "an idle thread": {"library": PROGRAMS / "libidle_thread.so"},
        "ptagent perf": {"library": LIBRARY, "source": "perf"},
        "ptagent timer": {"library": LIBRARY, "source": "timer"},
        "gperftools": {"library": GPERFTOOLS, "env": {"CPUPROFILE": f"{folder}/cpu", "CPUPROFILE_FREQUENCY": "99"}},
        "perf record": {"prefix": [tool("perf"), *PERF_RECORD, "-o", f"{folder}/data", "--"]},
    }
    rounds = [one_round(sides) for _ in range(ROUNDS)]
    print(f"CPU time added to sqlite3's thread: median of {ROUNDS} rounds, and its 95% interval")
    print(f"  {'bare again':16}", percent_over(rounds, "bare again", ["bare"]))
    for name in list(sides)[2:]:
        print(f"  {name:16}", percent_over(rounds, name, ["bare", "bare again"]))
    print("The same if the program has a second thread anyway, so that glibc takes its locks")
    for name in ("ptagent perf", "ptagent timer"):
        print(f"  {name:16}", percent_over(rounds, name, ["an idle thread"]))
