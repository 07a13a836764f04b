"""The agent on the modelled PT device: /trace against the calls that really ran."""

import bisect
import collections
import dataclasses
import struct

import harness
import pytest
from harness import PROGRAMS, PTMODEL, attempt, needs_model, tool, wait_for

pytestmark = needs_model

LIVE = PROGRAMS / "model_live"
CALL, RETURN, TRACE_ON, TRACE_OFF = 1, 2, 6, 7
# A ring that fills cuts off the branches that still waited for their packet.
MARGIN_TICKS = 50_000  # around an overflow
EDGE_CALLS = 12
# How much later than its true time a call may be dated.
SLACK_TICKS = 1000


@dataclasses.dataclass
class Call:
    function: str
    depth: int
    tsc: int
    window: int  # 0 while the thread was not traced


def symbols(path):
    lines = harness.run(tool("nm"), "--defined-only", path).splitlines()
    rows = (line.split() for line in lines)
    return {name: int(address, 16) for address, _, name in rows if name.startswith("work_")}


class Run:
    """The program under the model, with its truth."""

    def __init__(self, start, folder, model=(), **settings):
        self.truth = folder / "truth"
        model = ["--truth", self.truth, "--locked-memory", "64M", *model]
        self.host = start([LIVE], model=model, **settings).ready()
        self.names = {address: name for name, address in symbols(LIVE).items()}

    def ask(self, command):
        self.host.tell(command)
        answer = self.host.hear()
        assert answer, self.host.finish()
        return answer

    def process(self):
        return self.host.json("/status")["processes"][0]

    def true_threads(self):
        """By thread: its calls of work_ functions, and when each of its windows began."""
        threads = collections.defaultdict(lambda: ([], []))
        depths, windows = collections.Counter(), collections.Counter()
        data = self.truth.read_bytes()
        records = struct.iter_unpack("<QQQQII", data[: len(data) - len(data) % 40])
        for tsc, _, target, _, tid, kind in records:
            calls, starts = threads[tid]
            depths[tid] += (kind == CALL) - (kind == RETURN)
            if kind == CALL and target in self.names:
                calls.append(Call(self.names[target], depths[tid], tsc, windows[tid]))
            elif kind == TRACE_ON:
                starts.append(tsc)
                windows[tid] = len(starts)
            elif kind == TRACE_OFF:
                windows[tid] = 0
        return threads

    def trace(self):
        trace = self.host.json("/trace?seconds=600&limit=1000000")
        assert trace["source"] == "intel_pt" and not trace["truncated"]
        return trace

    def check(self):
        """Compares /trace with the truth. Returns its stretches between gaps, as lists of calls."""
        trace = self.trace()
        true_threads = self.true_threads()
        tsc_hz, stretches = trace["clock"]["tsc_hz"], []
        for thread in trace["threads"]:
            stretches += check_thread(thread, *true_threads[thread["tid"]], tsc_hz)
        assert self.process()["losses"]["decode_errors"] == 0
        return stretches


def tsc_of(sample):
    return int(sample["tsc"], 16)


def entered(thread):
    calls = (s for s in thread["samples"] if s["kind"] == "call")
    return [c for c in calls if c["function"].startswith("work_") and c.get("cut") in (None, "end")]


def spelled(functions):
    """A letter for each call, so that str.find can look for a sequence."""
    return "".join(function.removeprefix("work_")[0] for function in functions)


def check_stretch(seen, real):
    """`seen` must be an unbroken run of `real`. Returns that run."""
    earliest = bisect.bisect([call.tsc for call in real], tsc_of(seen[0]) - SLACK_TICKS)
    wanted = spelled(call["function"] for call in seen)
    first = spelled(call.function for call in real).find(wanted, earliest)
    assert first >= 0, f"the {len(seen)} calls from {seen[0]} are not those that ran"
    real = real[first : first + len(seen)]
    offsets = {True: set(), False: set()}
    for call, true in zip(seen, real):
        assert tsc_of(call) <= true.tsc + SLACK_TICKS
        offsets[call.get("anchored", True)].add(call["depth"] - true.depth)
    assert offsets[True] <= {0} and len(offsets[False]) <= 1, (offsets, seen[0])
    return real


def gap_span(gap, starts, tsc_hz):
    """Timing packets are lost in an overflow too, so only the truth knows when one ends."""
    start = tsc_of(gap)
    end = start + gap["duration_ns"] * tsc_hz // 10**9
    if gap["reason"] != "overflow":
        return start, end, end
    return start, end, max([end, *starts[bisect.bisect(starts, end) :][:1]])


def surroundings(call, real, gaps):
    window = real[call.window]
    near = sorted(((start - call.tsc, end - call.tsc) for start, _, end in gaps), key=lambda g: min(map(abs, g)))
    return f"the first is number {window.index(call)} of its window's {len(window)}; gaps at {near[:2]} ticks"


def check_thread(thread, true_calls, starts, tsc_hz):
    gaps = [gap_span(gap, starts, tsc_hz) for gap in thread["gaps"]]
    overflows = [span for span, gap in zip(gaps, thread["gaps"]) if gap["reason"] == "overflow"]
    gap_ends = sorted(end for _, end, _ in gaps)
    seen, real = collections.defaultdict(list), collections.defaultdict(list)
    for call in entered(thread):
        time = tsc_of(call) + SLACK_TICKS
        if any(start <= time <= end + 2 * SLACK_TICKS for start, _, end in overflows):
            continue  # its time doesn't tell which side of the overflow it is on
        seen[bisect.bisect(starts, time), bisect.bisect(gap_ends, time)].append(call)
    for call in true_calls:
        real[call.window].append(call)

    runs = (check_stretch(calls, real[window]) for (window, _), calls in seen.items())
    shown = [call.tsc for run in runs for call in run]
    assert len(shown) == len(set(shown)), "a call is counted twice"
    if shown:
        edges = (call.tsc for window in real if window for call in real[window][-EDGE_CALLS:])
        explained = {*shown, *edges}
        first, last = min(shown), max(shown)
        unmarked = [
            call
            for call in true_calls
            if first < call.tsc < last
            and call.tsc not in explained
            # A gap's end is rounded, and a PSB may end it at the very time of a call before it.
            and not any(start <= call.tsc <= end + SLACK_TICKS for start, _, end in gaps)
            and not any(start - MARGIN_TICKS <= call.tsc <= end + MARGIN_TICKS for start, _, end in overflows)
        ]
        assert unmarked == [], f"calls are missing outside any gap: {surroundings(unmarked[0], real, gaps)}"
    return list(seen.values())


def anchored_share(windows):
    calls = [call for window in windows for call in window]
    return sum(call.get("anchored", True) for call in calls) / len(calls)


@pytest.fixture
def run(start, tmp_path):
    return lambda model=(), **settings: Run(start, tmp_path, model, **settings)


def work_until(live, command, enough):
    """Repeats the work until its windows are enough, since the agent decides what it traces."""

    def once():
        live.ask(command)
        windows = live.check()
        return windows if enough(windows) else None

    return wait_for(once, "enough windows")


@pytest.mark.parametrize(
    "model, settings",
    [
        ([], {}),
        (["--profile", "skylake-x", "--no-time-caps", "--unprivileged"], {"timing": "fine"}),
        (["--profile", "alder-lake", "--high-tsc"], {}),
        (["--profile", "broadwell"], {}),
        (["--profile", "granite-rapids"], {}),
    ],
    ids=["sapphire-rapids", "skylake-x", "alder-lake", "broadwell", "granite-rapids"],
)
def test_windows_of_threads_that_come_and_go_hold_the_true_calls(run, model, settings):
    live = run(model, buffer="64K", **settings)
    work_until(live, "work 2 40 500", lambda windows: len(windows) >= 3)
    assert len([thread for thread in live.trace()["threads"] if entered(thread)]) >= 2


def test_busy_threads_fill_their_rings_and_the_rest_is_a_marked_gap(run):
    live = run(buffer="32K")

    def has_gaps(windows):
        threads = live.trace()["threads"]
        return len(windows) > len(threads) and any(thread["gaps"] for thread in threads)

    work_until(live, "work 2 600 0", has_gaps)


def test_the_agents_tail_is_never_overrun():
    done = attempt(PTMODEL, "--no-agent", "--locked-memory", "64M", PROGRAMS / "model_agent_ring", "*")
    assert done.returncode == 0, done.stdout + done.stderr


def test_bytes_after_a_truncation_are_not_joined_to_those_before(run):
    live = run(["--early-stops"], buffer="64K")
    work_until(live, "work 0 100 0", lambda windows: len(windows) >= 3)


def test_a_kernel_that_cant_limit_clock_events_still_gives_anchors(run):
    live = run(["--kernel", "6.17.2"], buffer="64K")

    def has_anchors(windows):
        return sum(anchored_share([window]) > 0.5 for window in windows) >= 3

    work_until(live, "work 0 200 0", has_anchors)
    assert live.host.finish() == (0, "", "")


def test_a_quiet_threads_window_is_exact_across_ring_wraps(run):
    live = run(buffer="32K")
    # A call writes about 50 bytes, so this is several times the ring.
    work_until(live, "work 0 150 2000", lambda windows: any(len(w) > 3000 for w in windows))


def test_stacks_reach_main_when_samples_are_far_apart(run):
    live = run(["--sparse-samples"], buffer="128K")
    windows = work_until(live, "work 0 600 0", lambda windows: sum(map(len, windows)) > 30000)
    assert anchored_share(windows) > 0.95
    samples = live.trace()["threads"][0]["samples"]
    assert any(sample["kind"] == "call" and sample["function"] == "main" for sample in samples)


def test_a_library_is_named_at_once_even_at_the_address_of_an_unloaded_one(run):
    live = run()
    names = ("first", "second")

    def load_both():
        addresses = {live.ask(f"load {PROGRAMS}/libmodel_{n}.so work_{n}") for n in names}
        assert len(addresses) == 1
        calls = entered(live.trace()["threads"][0])[-8:]
        return len(calls) == 8 and calls

    calls = wait_for(load_both, "a window with both libraries")
    depth = calls[0]["depth"]
    assert [(call["function"], call["module"], call["depth"] - depth) for call in calls] == [
        (f"work_{name}{suffix}", f"libmodel_{name}.so", int(bool(suffix)))
        for name in names
        for suffix in ("", "_inner", "_inner", "_inner")
    ]


def test_an_overwriting_ring_keeps_the_newest_calls(run):
    live = run()
    live.host.get("/start?mode=continuous&buffer=64K", "POST")
    live.ask("work 0 300 0")
    live.host.get("/stop", "POST")
    windows = live.check()
    true_calls = live.true_threads()[live.host.pid][0]
    assert 200 < len(windows[-1]) < len(true_calls) / 2
    assert tsc_of(windows[-1][-1]) > true_calls[-EDGE_CALLS].tsc


def test_overflows_are_marked_gaps(run):
    live = run(["--overflow-every", "2K"])
    work_until(live, "work 0 6 0", lambda windows: len(windows) >= 3)
    assert "overflow" in {gap["reason"] for gap in live.trace()["threads"][0]["gaps"]}


def test_short_locked_memory_passes_the_rings_around(run):
    live = run(["--unprivileged", "--locked-memory", "2M"])
    work_until(live, "work 3 200 0", lambda windows: len(windows) >= 3)


@pytest.mark.parametrize(
    "model, source, word",
    [
        (["--busy"], "perf", "perf"),
        (["--deny-pt", "eacces"], "perf", "CAP_PERFMON"),
        (["--deny", "eacces"], "timer", "perf_event_paranoid"),
        (["--deny", "eperm"], "timer", "CAP_PERFMON"),
        (["--unprivileged", "--locked-memory", "0"], "timer", "ulimit -l"),
    ],
    ids=["busy", "pt denied", "denied", "seccomp", "no locked memory"],
)
def test_a_refusing_device_leaves_the_host_running_and_is_explained(run, model, source, word):
    live = run(model)

    def sampled():
        live.ask("work 0 300 0")
        return any("work_rounds" in sample["stack"] for sample in live.host.samples(kind="stack"))

    wait_for(sampled, "a stack sample")
    process = live.process()
    assert process["source"] == source
    (reason,) = [reason for reason in process["reasons"] if reason["source"] == "intel_pt"]
    assert reason["cause"] and word in reason["remedy"], reason
    assert live.host.samples(kind="call") == []
    assert live.host.finish() == (0, "", "")
