"""Watches and captures, on the real machine's breakpoints and on the model."""

import json
import subprocess
from collections import Counter

import pytest
from harness import NOBODY, needs_model, needs_perf, needs_root, tool, wait_for

MS = 1_000_000

pytestmark = needs_perf


def command(host, line):
    host.tell(line)
    return [int(word) for word in host.hear().split()]


def captures_of(host, count):
    def listed():
        captures = host.json("/captures")["captures"]
        return len(captures) >= count and captures

    return wait_for(listed, f"{count} captures")


def watch_of(host):
    (watch,) = host.json("/watch")["watches"]
    return watch


def stacks_in(trace):
    return [s["stack"] for t in trace["threads"] for s in t["samples"] if s["kind"] == "stack"]


@pytest.mark.parametrize(
    "run, options",
    [
        ("serve 5000", {}),
        pytest.param("thread 500", {"user": NOBODY}, marks=needs_root),
        ("serve 500", {"source": "timer"}),
    ],
    ids=["default", "unprivileged, on a new thread", "timer"],
)
def test_planted_slow_calls_are_caught_exactly(start, public, run, options):
    # A loaded machine makes waking dearer, which the default budget might not pay for.
    host = start([public / "slow_calls"], cpu_budget="5%", **options).ready()
    answer = host.json("/watch?function=handle_request&slower_than=30ms", "POST")
    assert (answer["state"], answer["timed_share"]) == ("armed", pytest.approx(1, abs=0.05))
    # A preempted request is slow too, and the program knows which were.
    truth = [ns for ns in command(host, run) if ns > 30 * MS]
    captures = captures_of(host, 5)

    planted = []
    for capture in captures:
        assert capture["function"] == "handle_request" and capture["exact"]
        assert any(0.95 * ns <= capture["duration_ns"] <= ns for ns in truth) or capture["preempted_ns"]
        trace = host.json(f"/captures/{capture['id']}")
        assert trace["trigger"]["duration_ns"] == capture["duration_ns"]
        inside = Counter(name for stack in stacks_in(trace) for name in stack)
        if capture["blocked_ns"] > 40 * MS:
            assert inside["wait_for_disk"] and any(t["off_cpu"] for t in trace["threads"])
            planted.append("wait")
        elif inside["crunch"] >= 3:
            planted.append("compute")
    assert planted == ["compute", "wait", "compute", "wait", "compute"]
    assert len(captures) <= len(truth)

    watch, metrics = watch_of(host), host.metrics()
    calls = int(run.split()[1])
    assert (watch["calls"], watch["untimed_calls"]) == (calls, 0)
    assert watch["p50_ns"] < 30 * MS < watch["max_ns"]
    assert metrics['ptagent_watch_duration_seconds_count{function="handle_request"}'] == calls
    accept = {"Accept": "application/openmetrics-text"}
    assert b'# {capture="' in host.request("/metrics", headers=accept)[2]
    subprocess.run([tool("promtool"), "check", "metrics"], input=host.get("/metrics"), check=True)


def test_a_hot_function_is_paced_and_its_slow_calls_are_still_caught(start, public):
    host = start([public / "slow_calls"], watch="tick > 20ms").ready()
    command(host, "hot 2000000")
    planted = [c for c in captures_of(host, 5) if c["duration_ns"] - c["preempted_ns"] > 20 * MS]
    assert ["crunch" in sum(stacks_in(host.json(f"/captures/{c['id']}")), []) for c in planted] == [
        True, False, True, False, True]
    for capture, ms in zip(planted, [45, 50, 55, 60, 65]):
        assert (capture.get("max_duration_ns") or capture["duration_ns"]) >= ms * MS
    watch = watch_of(host)
    assert watch["calls"] < 20000 and watch["timed_share"] < 1
    cost = host.json("/status")["cost"]
    assert cost["host_cost_ns"] <= cost["burst_ns"] + 0.02 * cost["uptime_ns"]


def test_recursion_tail_calls_and_longjmp(start, public):
    host = start([public / "slow_calls"]).ready()
    figures = {}
    for name in ["recurse", "delegate", "escape"]:
        host.json(f"/watch?function={name}&slower_than=150ms", "POST")
        # The first round shows where a function that ends in a tail call returns to.
        for _ in range(2 if name == "delegate" else 1):
            command(host, "shapes")
        figures[name] = watch_of(host)
        assert host.json(f"/watch?function={name}", "DELETE")["watches"] == []
    recurse, delegate, escape = figures.values()
    assert (recurse["calls"], recurse["untimed_calls"]) == (3, 0)
    assert recurse["max_ns"] >= 60 * MS and recurse["total_ns"] >= 120 * MS
    assert delegate["calls"] + delegate["untimed_calls"] == 6
    assert delegate["calls"] >= 2 and delegate["total_ns"] >= delegate["calls"] * 30 * MS
    assert (escape["calls"], escape["untimed_calls"], escape["slow_calls"]) == (1, 1, 0)


def test_another_functions_return_to_the_same_place_ends_no_call(start, public):
    host = start([public / "slow_calls"]).ready()
    host.json("/watch?function=forward&slower_than=300ms", "POST")
    command(host, "dispatch 0")
    watch = watch_of(host)
    assert (watch["calls"] + watch["untimed_calls"], watch["slow_calls"]) == (1, 0)
    assert watch["total_ns"] < 300 * MS and host.json("/captures")["captures"] == []


def test_a_return_address_that_other_functions_make_hot_stays_inside_the_budget(start, public):
    host = start([public / "slow_calls"], cpu_budget="0.5%").ready()
    host.json("/watch?function=forward&slower_than=4ms", "POST")
    command(host, "dispatch 2000")
    cost = host.json("/status")["cost"]
    assert cost["host_cost_ns"] <= cost["burst_ns"] + 0.005 * cost["uptime_ns"]


def test_the_first_call_of_a_function_that_ends_in_a_tail_call_is_caught(start, public):
    host = start([public / "slow_calls"], watch="delegate>10ms").ready()
    command(host, "shapes")
    assert all(capture["duration_ns"] >= 30 * MS for capture in captures_of(host, 2))


def test_a_call_left_by_an_exception_is_untimed(start, public):
    host = start([public / "throwing_calls"], cpu_budget="5%").ready()
    assert host.json("/watch?function=checkout&slower_than=250ms", "POST")["function"] == "shop::checkout(int)"
    host.tell("")
    assert host.hear() == "done"
    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"], watch["slow_calls"]) == (50, 50, 0)


def test_without_a_threshold_each_entry_triggers_within_a_rate_limit(start, public):
    host = start([public / "slow_calls"], cpu_budget="5%").ready()
    host.json("/watch?function=handle_request", "POST")
    command(host, "serve 200")
    captures, watch = captures_of(host, 16), watch_of(host)
    assert {(c["kind"], c["duration_ns"]) for c in captures} == {("entry", None)}
    assert len(captures) + watch["rate_limited"] == 200 and watch["rate_limited"] > 100


@pytest.mark.parametrize("source", ["perf", "timer"])
def test_a_watch_waits_for_its_library(start, public, source):
    host = start([public / "slow_calls"], watch="plugin_work>10ms", source=source).ready()
    assert watch_of(host)["state"] == "waiting"
    command(host, f"load {public}/libslow_plugin.so")
    wait_for(lambda: watch_of(host)["state"] == "armed", "the library")
    command(host, "plugin")
    assert captures_of(host, 1)[0]["duration_ns"] >= 30 * MS


def test_a_stripped_function_is_named_by_its_address(start, public, tmp_path):
    symbols = subprocess.check_output([tool("nm"), public / "slow_calls"], text=True)
    (address,) = [line.split()[0] for line in symbols.splitlines() if line.endswith(" recurse")]
    subprocess.run([tool("strip"), "-o", tmp_path / "bare", public / "slow_calls"], check=True)
    host = start([tmp_path / "bare"]).ready()
    name = f"bare+{int(address, 16):#x}"
    assert host.json(f"/watch?function={name}&slower_than=1s", "POST")["function"] == name
    command(host, "shapes")
    assert watch_of(host)["calls"] == 3


def test_wrong_watches_are_answered_with_a_remedy(start, public):
    host = start([public / "slow_calls"]).ready()

    def refusal(query, status):
        code, _, body = host.request(f"/watch?{query}", "POST")
        assert code == status, body
        return " ".join(json.loads(body).values())

    assert "handle_request" in refusal("function=handle_reqest&slower_than=5ms", 404)
    assert "inlined" in refusal("function=slowness&slower_than=5ms", 400)
    assert "5ms" in refusal("function=parse&slower_than=5", 400)
    assert "missing" in refusal("slower_than=5ms", 400)
    for name in ["parse", "tick", "tick"]:
        host.json(f"/watch?function={name}&slower_than=1s", "POST")
    assert "breakpoints" in refusal("function=crunch&slower_than=5ms", 409)
    assert host.request("/captures/1")[0] == 404
    assert len(host.json("/watch")["watches"]) == 2


def test_the_agents_own_libraries_are_not_the_hosts(start, public):
    host = start([public / "slow_calls"]).ready()
    assert host.request("/watch?function=json_loads", "POST")[0] == 404
    host.json("/watch?function=usleep&slower_than=1s", "POST")
    command(host, "serve 50")
    assert watch_of(host)["calls"] >= 50


@pytest.mark.parametrize("source", ["perf", "timer"])
def test_spans_and_captures_on_request(start, public, source):
    host = start([public / "slow_calls"], source=source).ready()
    command(host, "spans")
    span, request = captures_of(host, 2)
    assert (span["kind"], span["label"], request["label"]) == ("span", "request <2>", "now")
    assert span["duration_ns"] >= 90 * MS and span["blocked_ns"] >= 25 * MS
    assert any("crunch" in stack for stack in stacks_in(host.json(f"/captures/{span['id']}")))


def test_a_thread_may_end_right_after_its_span(start, public):
    host = start([public / "slow_calls"]).ready()
    command(host, "threadlets")
    for capture in captures_of(host, 10):
        (thread,) = host.json(f"/captures/{capture['id']}")["threads"]
        assert thread["tid"] == capture["tid"] and capture["label"] == "last act"
    assert host.finish() == (0, "", "")


def test_spans_do_nothing_without_the_agent(public):
    done = subprocess.run([public / "slow_calls"], input="spans\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "\n", "")


def test_redis_under_load_shows_the_culprit(loaded_redis):
    host = loaded_redis()
    assert host.json("/watch?function=processCommand&slower_than=10ms", "POST")["state"] == "armed"
    for _ in range(5):
        host.command("DEBUG", "SLEEP", "0.05")
    wait_for(lambda: len([c for c in captures_of(host, 5) if c["blocked_ns"] > 25 * MS]) == 5, "all five")
    for capture in captures_of(host, 5):
        if capture["blocked_ns"] > 25 * MS:
            assert "nanosleep" in capture["culprit"]
            assert any("debugCommand" in s for s in stacks_in(host.json(f"/captures/{capture['id']}")))


def calls_in(trace):
    return [s for t in trace["threads"] for s in t["samples"] if s["kind"] == "call"]


@needs_model
def test_under_intel_pt_a_capture_holds_the_exact_calls(start, public):
    host = start([public / "slow_calls"], model=[]).ready()
    host.json("/watch?function=handle_request&slower_than=40ms", "POST")
    # Far enough apart that one slow call's trace is frozen before the next begins.
    command(host, "serve 1000")
    held = []
    for capture in captures_of(host, 5):
        calls = calls_in(host.json(f"/captures/{capture['id']}"))
        own = [c for c in calls if c["module"] == "slow_calls"]
        assert "main" in [c["function"] for c in own] or own[0]["anchored"] is False
        (outer,) = [c for c in own if c["function"] == "handle_request" and c["duration_ns"] > 30 * MS]
        assert outer["complete"] and capture["traced_share"] == 1
        end = outer["time_ns"] + outer["duration_ns"]
        held.append([c["function"] for c in own if c["depth"] == outer["depth"] + 1 and outer["time_ns"] <= c["time_ns"] <= end])
    # Under emulation an ordinary request may be slow too.
    assert [names for names in held if names != ["parse"] * 4] == [
        ["parse"] * 3 + [slow, "parse"] for slow in ["crunch", "wait_for_disk"] * 2 + ["crunch"]]


@needs_model
def test_an_address_filter_covers_one_function_in_full(start, public):
    host = start([public / "slow_calls"], model=[]).ready()
    (thread,) = host.json("/start?filter=parse", "POST")["threads"]
    assert 0 < int(thread["filter"][1], 16) - int(thread["filter"][0], 16) < 64
    before = host.json("/functions")["totals"]["instructions"]
    command(host, "serve 100")

    def counted():
        answer = host.json("/functions")
        rows = {row["function"]: row["calls"] for row in answer["functions"] if row["calls"]}
        return rows.get("parse") == 400 and (rows, answer["totals"])

    rows, totals = wait_for(counted, "every call of parse")
    assert "handle_request" not in rows and totals["decode_errors"] == 0
    assert totals["instructions"] - before <= 400 * 6
    assert host.request("/start?filter=no_such_thing", "POST")[0] == 404
