"""Stack samples of unmodified programs on the real machine."""

import os
import re
import time
from pathlib import Path

import pytest
from harness import NOBODY, cpu_seconds, needs_perf, needs_root, tool, wait_for

SOURCES = [pytest.param("perf", marks=needs_perf), "timer"]
USERS = [None, pytest.param(NOBODY, marks=needs_root)]
ENTRIES = {"_start", "clone3", "clone", "__clone3", "__clone"}
QUERY = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000000000)
           SELECT count(*) FROM n WHERE printf('%x', i * i) LIKE '%abc%';"""
SCRIPT = """
import json, re, zlib
while True:
    text = json.dumps([{str(i): [i, i / 3]} for i in range(2000)])
    zlib.compress(re.sub(r'\\d+', lambda m: m[0][::-1], text).encode())
    sorted(json.loads(text), key=str)
"""


def wait_for_samples(host, count):
    """In steps, so that a host which gets little CPU has all the time it needs."""
    for step in range(50, count + 1, 50):
        wait_for(lambda: host.json("/functions")["totals"]["stack_samples"] >= step, "samples")


def by_name(host, field):
    return {row["function"]: row[field] for row in host.json("/functions")["functions"]}


def assert_stacks_reach_the_entry(host, familiar):
    wait_for_samples(host, 400)
    samples = host.samples("limit=100000", "stack")
    # A stripped program's entry has no name, but it is what calls libc's start.
    whole = [
        s for s in samples if s["stack"][0] in ENTRIES or "__libc_start_main" in s["stack"][1:2]
        or s["stack"][0].startswith(("libc.so.6+", "ld-linux", "_dl_start"))
    ]
    assert len(whole) >= 0.99 * len(samples) > 300
    assert any(familiar in s["stack"] for s in whole)
    assert host.json("/status")["losses"]["truncated_stacks"] <= len(samples) // 100


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "command, familiar",
    [
        (["sqlite3", ":memory:", QUERY], "sqlite3VdbeExec"),
        (["python3", "-c", SCRIPT], "_PyEval_EvalFrameDefault"),
    ],
    ids=["sqlite3", "python3"],
)
def test_stacks_of_real_programs_reach_the_entry(start, source, command, familiar):
    host = start([tool(command[0]), *command[1:]], source=source, rate=499, cpu_budget="50%")
    assert_stacks_reach_the_entry(host.ready(), familiar)


def stolen_seconds():
    """By the hypervisor. A clock event counts it, and a process's CPU time doesn't."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("source", SOURCES)
def test_redis_profile_adds_up_to_its_cpu_time(loaded_redis, source, user):
    sees_kernel = source == "timer" or (os.geteuid() == 0 and user is None)
    stolen = stolen_seconds()
    # Most of redis's time is in the kernel.
    host = loaded_redis(source=source, user=user, rate=499 if sees_kernel else 1999, cpu_budget="50%")
    assert_stacks_reach_the_entry(host, "aeMain")
    before = cpu_seconds(host.pid)
    times = by_name(host, "cpu_self_ns")
    total = sum(times.values()) / 1e9
    assert 0.95 * before <= total <= 1.1 * cpu_seconds(host.pid) + stolen_seconds() - stolen
    assert ("[kernel]" in times) != sees_kernel

    # The sum is no bookkeeping trick: samples explain the time, or the kernel does.
    def is_explained():
        times = by_name(host, "cpu_self_ns")
        return times.get("[unsampled]", 0) < 0.25 * sum(times.values())

    wait_for(is_explained, "samples to outweigh the start")


@pytest.mark.parametrize("source", SOURCES)
def test_a_known_split_shows_and_each_tsc_lies_between_the_programs_own(start, public, source):
    host = start([public / "split"], source=source, rate=999, cpu_budget="50%").ready()
    first = int(host.hear())
    host.hear()
    wait_for_samples(host, 700)
    trace = host.json("/trace?limit=100000")
    host.tell("")
    last = int(host.hear())

    def share_of_major():
        times = by_name(host, "cpu_total_ns")
        return times["major"] / (times["major"] + times["minor"])

    wait_for(lambda: share_of_major() == pytest.approx(0.75, abs=0.05), "a split of 3 to 1")
    assert trace["source"] == source
    for thread in trace["threads"]:
        stamps = [int(sample["tsc"], 16) for sample in thread["samples"]]
        assert stamps == sorted(stamps) and stamps[-1] <= last
        working = [int(s["tsc"], 16) for s in thread["samples"] if "major" in s["stack"]]
        assert all(first <= tsc for tsc in working)
        assert all(sample["kind"] == "stack" for sample in thread["samples"])
    assert by_name(host, "calls")["major"] is None


@needs_perf
def test_over_the_budget_the_rate_falls_and_the_weights_make_up_for_it(start, public):
    host = start([public / "split"], source="perf", rate=10000, cpu_budget="2%").ready()
    wait_for(lambda: cpu_seconds(host.pid) > 3, "work")
    wait_for(lambda: host.json("/status")["cost"]["rate"] < 5000, "a lower rate")
    cost = host.json("/status")["cost"]
    spent = cost["agent_cpu_ns"] + cost["host_cost_ns"]
    assert spent <= cost["burst_ns"] + 0.02 * cost["uptime_ns"]
    wait_for(lambda: by_name(host, "cpu_total_ns")["spin"] > 0.6e9 * cpu_seconds(host.pid), "full weight")


def agent_wake_ups(pid):
    statuses = [(task / "status").read_text() for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1])
               for status in statuses if status.startswith("Name:\tptagent"))


def wait_for_calm(host, wake_ups_a_second):
    def is_calm():
        began, before = time.monotonic(), agent_wake_ups(host.pid)
        time.sleep(1)
        return agent_wake_ups(host.pid) - before <= wake_ups_a_second * (time.monotonic() - began)

    wait_for(is_calm, "the agent to wake less often")


LATECOMERS = """
import sys, threading, time
def work():
    import _decimal
    while True:
        _decimal.Decimal(7).ln(_decimal.Context(prec=500))
threading.Thread(target=lambda: sys.stdin.readline() and threading.Thread(target=work).start()).start()
while True:
    sum(range(20000))
    time.sleep(0.01)
"""


@pytest.mark.parametrize("source, wake_ups", [pytest.param("perf", 3, marks=needs_perf), ("timer", 6)])
def test_a_calm_host_wakes_the_agent_less_yet_new_threads_and_code_show(start, source, wake_ups):
    host = start([tool("python3"), "-c", LATECOMERS], source=source).ready()
    wait_for_calm(host, wake_ups)
    host.tell("")
    # /metrics starts no round of its own, as the other routes do.
    wait_for(lambda: any('module="_decimal' in series for series in host.metrics()), "the new code")


@pytest.mark.parametrize("source", SOURCES)
def test_a_crowd_of_threads_stays_inside_both_budgets(start, public, source):
    host = start([public / "crowd"], source=source, memory="16M").ready()
    for command in ["doze 2000", "churn 20000"]:
        host.tell(command)
        assert host.hear() == "done"
    wait_for(lambda: host.metrics()['ptagent_threads{state="sampled"}'] == 2001, "every thread")
    status = host.json("/status")
    cost = status["cost"]
    assert len(status["processes"][0]["threads"]) >= 2001
    assert cost["heap_bytes"] <= 16 << 20 and status["losses"]["failed_allocations"] == 0
    assert cost["agent_cpu_ns"] <= cost["burst_ns"] + 0.02 * cost["uptime_ns"]


def test_a_source_asked_for_by_name_never_falls_back(start, public):
    if Path("/sys/bus/event_source/devices/intel_pt").exists():
        pytest.skip("this machine has Intel PT")
    host = start([public / "split"], source="intel_pt")

    def status():
        try:
            return host.json("/status")
        except OSError:
            return None

    answer = wait_for(status, "/status")
    (reason,) = answer["reasons"]
    assert (answer["source"], reason["source"]) == ("none", "intel_pt")
    assert "no Intel PT" in reason["cause"] and reason["remedy"]
    assert host.request("/healthz")[0] == 503
    assert host.samples() == []
    assert host.finish()[::2] == (0, "")


def test_the_log_tells_the_source(start, public, tmp_path):
    host = start([public / "split"], source="timer", log=tmp_path / "log").ready()
    assert f"ptagent[{host.pid}]: recording with timer\n" in (tmp_path / "log").read_text()
