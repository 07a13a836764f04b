"""Watches and captures, on the real machine's breakpoints and on the model.

A loaded machine may keep the agent from running during any call. So a test holds a slow call open
while it asks the agent something, or repeats the call, and compares with the program's own times.
"""

import json
import subprocess
import time
from collections import Counter

import pytest
from harness import NOBODY, needs_model, needs_perf, needs_root, tool, wait_for, wait_for_sleep

MS = 1_000_000
COMPUTING, ASLEEP = -1, -2
CLOCK_ERROR = 0.01
# Waking is dearer on a loaded machine, and requests count too.
AMPLE = {"cpu_budget": "20%"}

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


def stacks_of(host, capture):
    return stacks_in(host.json(f"/captures/{capture['id']}"))


def let_agent_look(host, seconds):
    for _ in range(4):
        host.json("/watch")
        time.sleep(seconds / 4)


def held_call(host, name, kind, seconds=0.18, argument=None):
    """Lets the agent look during the call. Gives what the program prints after it."""
    (tid,) = command(host, f"{name} {kind if argument is None else argument}")
    if kind == ASLEEP:
        wait_for_sleep(host.pid, tid)
    let_agent_look(host, seconds)
    return command(host, "go on")


def newest_capture(host):
    return host.json("/captures")["captures"][-1]


def is_between(least, value, most):
    return (1 - CLOCK_ERROR) * least <= value <= (1 + CLOCK_ERROR) * most


def assert_shows_cause(host, capture, kind):
    trace = host.json(f"/captures/{capture['id']}")
    assert trace["trigger"]["duration_ns"] == capture["duration_ns"]
    inside = Counter(name for stack in stacks_in(trace) for name in stack)
    if kind == ASLEEP:
        assert capture["blocked_ns"] > 100 * MS and any(t["off_cpu"] for t in trace["threads"])
        assert inside["wait_for_release"] and "read" in capture["culprit"]
    else:
        assert inside["crunch"] >= 3


@pytest.mark.parametrize(
    "calls, on_new_thread, options",
    [
        (5000, False, {}),
        pytest.param(500, True, {"user": NOBODY}, marks=needs_root),
        (500, False, {"source": "timer"}),
    ],
    ids=["default", "unprivileged, on a new thread", "timer"],
)
def test_planted_slow_calls_are_caught_exactly(start, public, calls, on_new_thread, options):
    host = start([public / "slow_calls"], **AMPLE, **options).ready()
    answer = host.json("/watch?function=handle_request&slower_than=100ms", "POST")
    assert (answer["state"], answer["resolution_ns"]) == ("armed", 0)
    if on_new_thread:
        command(host, "move")
        wait_for(lambda: watch_of(host)["threads"] == 2, "the new thread")

    preempted = []
    for kind in [COMPUTING, ASLEEP, COMPUTING, ASLEEP, COMPUTING]:
        # Fewer at a time than a breakpoint is armed for.
        for _ in range(calls // 250):
            preempted += command(host, "quick 50")
            watch_of(host)
        least, most = held_call(host, "request", kind)
        capture = newest_capture(host)
        assert capture["function"] == "handle_request" and capture["exact"]
        assert is_between(least, capture["duration_ns"], most)
        assert_shows_cause(host, capture, kind)

    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"]) == (calls + 5, 0)
    assert 5 <= len(captures_of(host, 5)) == watch["slow_calls"] <= 5 + len(preempted)
    assert watch["p50_ns"] < 100 * MS < watch["max_ns"]
    series = 'ptagent_watch_duration_seconds_count{function="handle_request"}'
    wait_for(lambda: host.metrics().get(series) == calls + 5, "the metric")
    accept = {"Accept": "application/openmetrics-text"}
    assert b'# {capture="' in host.request("/metrics", headers=accept)[2]
    subprocess.run([tool("promtool"), "check", "metrics"], input=host.get("/metrics"), check=True)


def test_a_watch_needs_no_request_to_keep_up(start, public):
    host = start([public / "slow_calls"], watch="handle_request>30ms", **AMPLE).ready()
    grant = 256

    def keeps_up():
        before = watch_of(host)["calls"]
        command(host, "serve 1000")
        captures = host.json("/captures")["captures"]
        causes = {name for c in captures for stack in stacks_of(host, c) for name in stack}
        return watch_of(host)["calls"] - before > 2 * grant and {"crunch", "wait_for_disk"} <= causes

    wait_for(keeps_up, "a run in which the agent had its turns")


def test_a_long_wait_between_computing_and_many_naps_is_the_culprit(start, public):
    host = start([public / "slow_calls"], watch="phases>8ms", **AMPLE).ready()
    watch_of(host)

    def mostly_waited():
        (tid,) = command(host, "phases")
        let_agent_look(host, 0.2)
        command(host, "go on")
        wait_for_sleep(host.pid, tid)
        began = time.monotonic_ns()
        let_agent_look(host, 0.6)
        held = time.monotonic_ns() - began
        command(host, "go on")
        capture = newest_capture(host)
        assert capture["blocked_ns"] + capture["preempted_ns"] >= (1 - CLOCK_ERROR) * held + 150 * MS
        return capture["blocked_ns"] > 0.55 * capture["duration_ns"] and capture

    capture = wait_for(mostly_waited, "a call that was mostly blocked")
    assert "read" in capture["culprit"]
    (thread,) = host.json(f"/captures/{capture['id']}")["threads"]
    assert max(wait["duration_ns"] for wait in thread["off_cpu"]) > 550 * MS


def test_the_dense_samples_of_a_calls_start_do_not_outvote_the_rest(start, public):
    host = start([public / "slow_calls"], watch="sprint>4ms", **AMPLE).ready()
    watch_of(host)
    command(host, "sprint")
    assert newest_capture(host)["culprit"] == "crunch"


def test_threads_that_never_call_leave_room_for_a_slow_calls_stacks(start, public):
    host = start([public / "slow_calls"], watch="handle_request>8ms", memory="8M", **AMPLE).ready()
    watch_of(host)
    command(host, "idlers 14")
    wait_for(lambda: watch_of(host)["threads"] == 15, "the threads")
    let_agent_look(host, 0.1)
    held_call(host, "request", ASLEEP)
    assert_shows_cause(host, newest_capture(host), ASLEEP)


def test_a_wait_that_began_before_the_breakpoints_counts(start, public):
    host = start([public / "slow_calls"], watch="handle_request>50ms", **AMPLE).ready()
    watch_of(host)
    (tid,) = command(host, f"request {ASLEEP}")
    wait_for_sleep(host.pid, tid)
    host.json("/watch?function=recurse&slower_than=1s", "POST")  # which sets all of them anew
    let_agent_look(host, 0.15)
    command(host, "go on")
    capture = newest_capture(host)
    assert not capture["exact"] and capture["blocked_ns"] > 100 * MS
    assert host.json("/watch")["watches"][0]["untimed_calls"] == 1


def assert_cost_within(host, share):
    cost = host.json("/status")["cost"]
    assert cost["host_cost_ns"] <= cost["burst_ns"] + share * cost["uptime_ns"]


def test_a_hot_function_is_paced_and_its_slow_calls_are_still_caught(start, public):
    host = start([public / "slow_calls"], watch="tick > 100ms").ready()
    # In the longest, the agent has time to find that the function has cooled down.
    for kind, seconds in [(COMPUTING, 0.3), (ASLEEP, 0.3), (ASLEEP, 1.2)]:
        least, most = held_call(host, "tick", kind, seconds)
        capture = newest_capture(host)
        bounds = [capture.get(f"{end}_duration_ns", capture["duration_ns"]) for end in ("min", "max")]
        assert is_between(0, bounds[0], most) and bounds[1] >= (1 - CLOCK_ERROR) * least
        assert_shows_cause(host, capture, kind)

    def paced():
        command(host, "even 200000")
        return (watch := watch_of(host))["resolution_ns"] and watch["timed_share"] < 1 and watch

    assert wait_for(paced, "pacing")["calls"] < 30000
    assert_cost_within(host, 0.02)


def test_recursive_calls_are_each_timed(start, public):
    host = start([public / "slow_calls"], watch="recurse>100s").ready()
    command(host, "recurse")
    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"]) == (3, 0)
    assert watch["max_ns"] >= 59 * MS and watch["total_ns"] >= 118 * MS
    assert host.json("/watch?function=recurse", "DELETE")["watches"] == []


def test_a_call_left_by_longjmp_is_untimed(start, public):
    host = start([public / "slow_calls"], watch="escape>100s").ready()
    (most,) = command(host, "escape")
    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"]) == (1, 1)
    assert is_between(0, watch["total_ns"], most)


def test_a_tail_call_is_caught_the_first_time_and_timed_from_then_on(start, public):
    host = start([public / "slow_calls"], watch="delegate>30ms").ready()
    least, most = held_call(host, "delegate", ASLEEP)
    assert is_between(least, newest_capture(host)["duration_ns"], most)
    least, most = command(host, "delegate 2")
    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"], watch["slow_calls"]) == (1, 1, 2)
    assert is_between(least, watch["total_ns"], most)


def test_another_functions_return_to_the_same_place_ends_no_call(start, public):
    host = start([public / "slow_calls"], watch="forward>100ms").ready()
    (most,) = held_call(host, "dispatch", ASLEEP, argument=0)
    watch = watch_of(host)
    assert watch["calls"] + watch["untimed_calls"] == 1 and is_between(0, watch["total_ns"], most)
    assert most > 99 * MS or (watch["slow_calls"], host.json("/captures")["captures"]) == (0, [])


def test_a_return_address_that_other_functions_make_hot_stays_inside_the_budget(start, public):
    host = start([public / "slow_calls"], watch="forward>4ms", cpu_budget="0.5%").ready()
    held_call(host, "dispatch", ASLEEP, argument=2000)
    assert_cost_within(host, 0.005)


def test_a_call_left_by_an_exception_is_untimed(start, public):
    host = start([public / "throwing_calls"], **AMPLE).ready()
    answer = host.json("/watch?function=checkout&slower_than=100s", "POST")
    assert answer["function"] == "shop::checkout(int)"
    (most,) = command(host, "")
    watch = watch_of(host)
    assert (watch["calls"], watch["untimed_calls"]) == (50, 50)
    assert is_between(0, watch["total_ns"], most)


def test_without_a_threshold_each_entry_triggers_within_a_rate_limit(start, public):
    host = start([public / "slow_calls"], **AMPLE).ready()
    host.json("/watch?function=handle_request", "POST")
    command(host, "quick 100")
    captures, watch = captures_of(host, 16), watch_of(host)
    assert {(c["kind"], c["duration_ns"]) for c in captures} == {("entry", None)}
    assert len(captures) + watch["rate_limited"] == 100 and watch["rate_limited"] > 20


@pytest.mark.parametrize("source", ["perf", "timer"])
def test_a_watch_waits_for_its_library(start, public, source):
    host = start([public / "slow_calls"], watch="plugin_work>10ms", source=source).ready()
    assert watch_of(host)["state"] == "waiting"
    command(host, f"load {public}/libslow_plugin.so")
    wait_for(lambda: watch_of(host)["state"] == "armed", "the library")
    command(host, "plugin")
    assert captures_of(host, 1)[0]["duration_ns"] >= 29 * MS


def test_a_stripped_function_is_named_by_its_address(start, public, tmp_path):
    symbols = subprocess.check_output([tool("nm"), public / "slow_calls"], text=True)
    (address,) = [line.split()[0] for line in symbols.splitlines() if line.endswith(" recurse")]
    subprocess.run([tool("strip"), "-o", tmp_path / "bare", public / "slow_calls"], check=True)
    host = start([tmp_path / "bare"]).ready()
    name = f"bare+{int(address, 16):#x}"
    assert host.json(f"/watch?function={name}&slower_than=1s", "POST")["function"] == name
    command(host, "recurse")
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
    command(host, "quick 50")
    watch = watch_of(host)
    assert watch["calls"] + watch["untimed_calls"] == 50


@pytest.mark.parametrize("source", ["perf", "timer"])
def test_spans_and_captures_on_request(start, public, source):
    host = start([public / "slow_calls"], source=source).ready()
    command(host, "span")  # from which on the agent notes waits
    assert host.json("/captures")["captures"] == []
    command(host, "spans")
    request, span = sorted(captures_of(host, 2), key=lambda capture: capture["kind"])
    assert (span["kind"], span["label"], request["label"]) == ("span", "request <2>", "now")
    assert span["duration_ns"] >= 300 * MS and span["blocked_ns"] >= 50 * MS
    assert any("crunch" in stack for stack in stacks_of(host, span))


def test_a_thread_may_end_right_after_its_span(start, public):
    host = start([public / "slow_calls"]).ready()
    command(host, "threadlets")
    for capture in captures_of(host, 8):
        (thread,) = host.json(f"/captures/{capture['id']}")["threads"]
        assert thread["tid"] == capture["tid"] and capture["label"] == "last act"
    assert host.finish() == (0, "", "")


def test_spans_do_nothing_without_the_agent(public):
    done = subprocess.run([public / "slow_calls"], input="spans\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "\n", "")


def test_redis_under_load_shows_the_culprit(loaded_redis):
    host = loaded_redis()
    answer = host.json("/watch?function=processCommand&slower_than=50ms", "POST")
    assert answer["state"] == "armed"

    def five_sleeps():
        host.command("DEBUG", "SLEEP", "0.2")
        captures = host.json("/captures")["captures"]
        sleeps = [c for c in captures if "nanosleep" in (c["culprit"] or "")]
        return len(sleeps) >= 5 and sleeps

    for capture in wait_for(five_sleeps, "five captures of a sleep"):
        assert capture["blocked_ns"] > 50 * MS
        assert any("debugCommand" in stack for stack in stacks_of(host, capture))


def calls_in(trace):
    return [s for t in trace["threads"] for s in t["samples"] if s["kind"] == "call"]


@needs_model
def test_under_intel_pt_a_capture_holds_the_exact_calls(start, public):
    host = start([public / "slow_calls"], model=[]).ready()
    host.json("/watch?function=handle_request&slower_than=40ms", "POST")
    for kind, slow in enumerate(["crunch", "wait_for_disk", "crunch"], 1):
        command(host, "quick 20")
        watch_of(host)
        least, most = command(host, f"request {kind}")
        capture = newest_capture(host)
        own = [c for c in calls_in(host.json(f"/captures/{capture['id']}")) if c["module"] == "slow_calls"]
        assert "main" in [c["function"] for c in own] or own[0]["anchored"] is False
        (outer,) = [c for c in own if c["function"] == "handle_request" and c["duration_ns"] > 30 * MS]
        assert outer["complete"] and capture["traced_share"] == 1
        assert is_between(least, outer["duration_ns"], most)
        end = outer["time_ns"] + outer["duration_ns"]
        inside = [c for c in own if outer["time_ns"] <= c["time_ns"] <= end]
        callees = [c["function"] for c in inside if c["depth"] == outer["depth"] + 1]
        assert callees == ["parse"] * 3 + ["dawdle", "parse"]
        assert slow in [c["function"] for c in inside]


@needs_model
def test_an_address_filter_covers_one_function_in_full(start, public):
    host = start([public / "slow_calls"], model=[]).ready()
    (thread,) = host.json("/start?filter=parse", "POST")["threads"]
    assert 0 < int(thread["filter"][1], 16) - int(thread["filter"][0], 16) < 64
    before = host.json("/functions")["totals"]["instructions"]
    command(host, "quick 100")

    def counted():
        answer = host.json("/functions")
        rows = {row["function"]: row["calls"] for row in answer["functions"] if row["calls"]}
        return rows.get("parse") == 400 and (rows, answer["totals"])

    rows, totals = wait_for(counted, "every call of parse")
    assert "handle_request" not in rows and totals["decode_errors"] == 0
    assert totals["instructions"] - before <= 400 * 6
    assert host.request("/start?filter=no_such_thing", "POST")[0] == 404
