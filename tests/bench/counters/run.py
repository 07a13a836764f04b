#!/usr/bin/python3
"""What reading the counters of many threads costs the agent, against its budget of 2% of a core.

Usage: tests/bench/counters/run.py [THREADS]
Each thread runs once a second, so every reading has to visit all of them.
"""

import os
import sys
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench")]
from harness import PROGRAMS, Host
from measure import LIBRARY, agent_seconds

THREADS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
SECONDS = int(os.environ.get("SECONDS_EACH", 15))
PAUSE = 3


def share_of_a_core(host, act):
    """Also the agent's CPU seconds for each act."""
    began, used, acts = time.monotonic(), agent_seconds(host.pid), 0
    while time.monotonic() - began < SECONDS:
        act()
        acts += 1
        time.sleep(PAUSE)
    used = agent_seconds(host.pid) - used
    return used / (time.monotonic() - began), used / acts


def measure(events):
    host = Host([PROGRAMS / "crowd"], LIBRARY, events=events).ready()
    try:
        host.tell(f"keep {THREADS}")
        assert host.hear() == "done"
        assert len(host.json("/counters")["threads"]) > THREADS
        time.sleep(2)
        alone, base = share_of_a_core(host, lambda: None)
        asked, each = share_of_a_core(host, lambda: host.get("/counters"))
    finally:
        host.close()
    print(f"| {events or 'default'} | {alone:.2%} | {asked:.2%} | {(each - base) * 1e3:.1f} ms |")


print(f"| Events, {THREADS} threads | Agent alone | With /counters every {PAUSE} s | One request |")
print("|---|---|---|---|")
for events in None, "{page-faults:u,task-clock:u}":
    measure(events)
