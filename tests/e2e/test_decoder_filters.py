"""Traces that an address filter confined to one file, beside whole traces of the same run."""

from pathlib import Path

import pytest
from decoding import decode, perf_script
from harness import PROGRAMS, PTMODEL, environment, needs_model, run, tool

pytestmark = needs_model

AWKWARD = PROGRAMS / "awkward"
PYTHON = Path("/usr/bin/python3").resolve()


def record(path, command, *model):
    run(PTMODEL, "--record", path, *model, *command, env=environment() | {"PYTHONHASHSEED": "0"})
    return path


def filter_for(file):
    return "--filter", f"filter 0x0/{file.stat().st_size:#x}@{file}"


def calls_in(file, path):
    """Each call of the file's functions, with its depth among those."""
    (thread,) = decode(path, "--format", "json").threads.values()
    assert {gap["reason"] for gap in thread["gaps"]} <= {"untraced"}
    depths, calls = [], []
    for call in thread["samples"]:
        while depths and depths[-1] >= call["depth"]:
            depths.pop()
        if call["module"] == file.name:
            calls.append((call["function"], len(depths)))
            depths.append(call["depth"])
    return calls


def assert_filter_keeps_calls(folder, file, command, *model):
    whole = record(folder / "whole.data", command, *model)
    filtered = record(folder / "filtered.data", command, *model, *filter_for(file))
    assert calls_in(file, filtered) == calls_in(file, whole)
    return filtered


@pytest.mark.parametrize("case", ["tail", "plt", "split", "jump", "exception", "signalled", "escape"])
def test_a_programs_own_calls_are_the_same_under_a_filter(tmp_path, case):
    path = assert_filter_keeps_calls(tmp_path, AWKWARD, [AWKWARD, case, 50])
    assert decode(path).json == decode(path, "--decoder", "libipt").json


def test_libraries_may_call_back_through_the_programs_stubs(tmp_path):
    command = [PYTHON, "-S", "-c", "import posix; posix._exit(0)"]
    assert_filter_keeps_calls(tmp_path, PYTHON, command)


def filter_for_functions(*names):
    """In this program, addresses are file offsets."""
    rows = [line.split() for line in run(tool("nm"), "-S", AWKWARD).splitlines()]
    ranges = [f"filter 0x{row[0]}/0x{row[1]}@{AWKWARD}" for row in rows if row[-1] in names]
    return "--filter", ",".join(ranges)


@pytest.mark.parametrize("profile", ["sapphire-rapids", "skylake-x"])
def test_direct_branches_leave_a_range_with_or_without_an_address(tmp_path, profile):
    model = "--profile", profile, *filter_for_functions("recursion", "leaf")
    path = record(tmp_path / "perf.data", [AWKWARD, "recursion", 50], *model)
    assert calls_in(AWKWARD, path) == [("recursion", 0), ("leaf", 1)] * 50
    assert decode(path).json == decode(path, "--decoder", "libipt").json

    copy = tmp_path / "copy.data"
    decode(path, "-o", copy)
    assert calls_in(AWKWARD, copy) == calls_in(AWKWARD, path)
    assert perf_script(copy, "--itrace=e") == []
