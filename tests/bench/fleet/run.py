#!/usr/bin/python3
"""One Prometheus scrapes 50 agents on loopback; prints what each costs it."""

import contextlib
import gzip
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("e2e", "bench")]
from harness import Host, prometheus, tool, wait_for
from measure import preloaded

AGENTS = 50
SCRIPT = """
import json, re, time, zlib
for _ in range({rounds}):
    text = json.dumps([{{str(i): [i, i / 3]}} for i in range(2000)])
    zlib.compress(re.sub(r'\\d+', lambda m: m[0][::-1], text).encode())
    time.sleep({pause})
"""


def python(rounds, pause):
    return [tool("python3"), "-c", SCRIPT.format(rounds=rounds, pause=pause)]


def describe(name, host):
    text = host.get("/metrics")
    print(f"{name}: {len(host.metrics())} series, {len(text)} bytes, {len(gzip.compress(text))} gzipped")


def resident_mib(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


with contextlib.ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
    hosts = [stack.enter_context(preloaded(python(1000, 0.3), rate=999)) for _ in range(AGENTS)]
    with prometheus(hosts, Path(folder), "5s") as query:
        wait_for(lambda: query("vector(1)"), "Prometheus")
        empty = resident_mib(query.pid)
        time.sleep(60)

        def value(expression):
            return float(query(expression)[0]["value"][1])

        series = value("sum(scrape_samples_scraped)")
        print(f"{value('sum(min_over_time(up[45s]))'):.0f} of {AGENTS} up throughout; {series / AGENTS:.0f} series each; "
              f"median scrape {1e3 * value('quantile(0.5, scrape_duration_seconds)'):.1f} ms; "
              f"Prometheus grew by {resident_mib(query.pid) - empty:.0f} MiB")
    describe("One agent with samples", hosts[0])

with contextlib.closing(Host(python(10**6, 0), None, model=[]).ready()) as host:
    time.sleep(20)
    describe("One agent on modelled Intel PT", host)
