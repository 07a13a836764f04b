"""Stacks and times from compiled programs that ran on the device model."""

import re
from collections import Counter

import pytest
from decoding import decode, perf_script, record
from harness import LONG, PROGRAMS, needs_model

pytestmark = needs_model

ROUNDS = 10_000
# Per round: the calls of each function, by depth below main.
CASES = {
    "tail": {("tail", 1): 1, ("tail_outer", 1): 1, ("tail_inner", 1): 1, ("leaf", 1): 1},
    "plt": {("plt", 1): 1, ("getpagesize", 2): 1},
    "indirect": {("indirect", 1): 1, ("leaf", 2): 1},
    "split": {("split", 1): 1, ("rare", 2): 2, ("leaf", 2): 1},
    "jump": {("jump", 1): 1, ("leaf", 3): 1} | {("jumper", depth): 1 for depth in range(2, 6)},
    "exception": {
        ("exception", 1): 1,
        ("passer", 2): 1,
        ("thrower", 3): 1,
        ("rare", 3): 1,
        ("leaf", 2): 1,
    },
    "signalled": {("signalled", 1): 1, ("kill", 2): 1, ("handler", 3): 1, ("leaf", 4): 1},
    "escape": {("escape", 1): 1, ("handler", 3): 1, ("leaf", 4): 1, ("rare", 2): 1},
    "recursion": {("recursion", 1): 1, ("leaf", 72): 1},
}
FORMS = [(case, "awkward") for case in CASES] + [
    ("tail", "awkward_thunks"),
    ("indirect", "awkward_thunks"),
    ("signalled", "awkward_thunks"),
    ("tail", "awkward_inline_thunks"),
    ("indirect", "awkward_inline_thunks"),
    ("split", "awkward_stripped"),
    ("exception", "awkward_stripped"),
]


def run_case(folder, case, rounds=ROUNDS, program="awkward", model=()):
    if not (PROGRAMS / program).exists():
        pytest.skip("only gcc builds this form")
    path = folder / f"{case}-{rounds}.data"
    counts, _ = record(path, case, rounds, program=PROGRAMS / program, model=model)
    return path, counts


def calls_of(path, *options):
    (thread,) = decode(path, "--format", "json", *options).threads.values()
    return thread["samples"], [gap["reason"] for gap in thread["gaps"]]


def assert_engines_agree(path):
    assert decode(path).json == decode(path, "--decoder", "libipt").json
    assert calls_of(path) == calls_of(path, "--decoder", "libipt")


@pytest.mark.parametrize(("case", "program"), FORMS)
def test_counts_are_exact_and_depth_never_drifts(tmp_path, case, program):
    path, counts = run_case(tmp_path, case, program=program)
    decoded = decode(path)
    assert decoded.counts == counts
    expected = Counter()
    for (name, _), calls in CASES[case].items():
        expected[name] += calls * ROUNDS
    assert {name: decoded.rows[name]["calls"] for name in expected} == expected
    assert not any(decoded.rows[name]["cut_calls"] for name in expected)
    assert not [name for name in decoded.rows if re.search(r"thunk_|@plt|\.cold|_resolve_", name)]
    assert decoded.rows["main"]["calls"] == 1

    # Only the two long cases are listed in part, and then their last rounds.
    last = decoded.rows["main"]["total_ns"] * 0.99 if case in ("exception", "recursion") else 0
    calls, gaps = calls_of(path, "--from", f"{int(last)}ns")
    (main,) = [call["depth"] for call in calls if call["function"] == "main"]
    seen = {(c["function"], c["depth"] - main) for c in calls if c["function"] in expected}
    assert (seen, gaps) == (set(CASES[case]), [])


def test_an_ifunc_is_one_call_of_the_function_it_chose(tmp_path):
    calls, _ = calls_of(run_case(tmp_path, "plt")[0], "--function", "plt")
    callees = Counter(c["function"] for c in calls if c["depth"] == calls[0]["depth"] + 1)
    assert [count for count in callees.values() if count > 2] == [ROUNDS, ROUNDS]


def test_a_switch_of_stacks_is_a_marked_reset(tmp_path):
    path, _ = run_case(tmp_path, "swap")
    rows = decode(path).rows
    assert [rows[name]["calls"] for name in ("swap", "leaf", "coroutine")] == [ROUNDS, ROUNDS, 1]
    calls, gaps = calls_of(path)
    assert gaps == ["stack_switch"] * 2 * ROUNDS
    assert {call["depth"] for call in calls if call["function"] == "leaf"} == {1}


@pytest.mark.parametrize(
    "model",
    [
        ("--timing", "cyc", "--quirks", "all", "--high-tsc"),
        ("--profile", "granite-rapids", "--overflow-every", "8K"),
        ("--profile", "alder-lake", "--timing", "none"),
    ],
)
@pytest.mark.parametrize("case", CASES if LONG else ["escape"])
def test_both_engines_give_the_same_calls_and_figures(tmp_path, case, model):
    assert_engines_agree(run_case(tmp_path, case, rounds=300, model=model)[0])


@pytest.mark.parametrize("timing", ["mtc", "cyc"])
def test_times_are_those_of_perf_script(tmp_path, timing):
    path, _ = run_case(tmp_path, "indirect", model=("--timing", timing))
    lines = perf_script(path, "--itrace=c", "--ns", "-F", "time,ip,sym,addr")
    theirs = [int(line.split(":")[0].replace(".", "")) for line in lines if line.endswith(" leaf")]
    ours = [call["time_ns"] for call in calls_of(path, "--function", "leaf")[0]]
    assert len(ours) == len(theirs) == ROUNDS
    offset = sorted(a - b for a, b in zip(theirs, ours))[ROUNDS // 2]
    resolution = decode(path).json["resolution_ns"]
    assert max(abs(a - b - offset) for a, b in zip(theirs, ours)) <= resolution
