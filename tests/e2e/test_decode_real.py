"""Recordings from real hardware. docs/decode.md describes the two folders that they need."""

import collections
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from decoding import decode, perf_script, refusal
from harness import PROGRAMS, run, tool

DECODERS = pytest.mark.parametrize("decoder", ["fast", "libipt"])
PERF_FILES = ["perf.data.intel_pt-4.14", "perf.data.piped.intel_pt-4.14"]
DYNAMIC_BIASES = {
    "hello": 0x563F851FA000,
    "ld-2.33.so": 0x7F68D5F4A000,
    "libc-2.33.so": 0x7F68D5D57000,
}
RAW = {
    "dynamic-hello": ("6/85/4", DYNAMIC_BIASES, (146_740, 871, 867)),
    "static-hello": ("6/85/7", {"hello": 0}, (59_234, 232, 228)),
    "static-cpp": ("6/85/7", {"tmp/hello": 0}, (91_452, 1_506, 1_502)),
}


def folder(variable, name):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    path = Path(os.environ[variable]) / name
    return path if path.exists() else pytest.skip(f"{path} is absent")


def traces(name):
    return folder("PTAGENT_TRACES", name)


def binaries(name):
    return folder("PTAGENT_TRACE_BINARIES", name)


def bundle(name, tmp_path):
    for source in binaries(name), traces(name):
        for file in source.iterdir():
            shutil.copyfile(file, tmp_path / file.name)
    return tmp_path


def raw_arguments(name):
    cpu, biases, _ = RAW[name]
    elves = [f"--elf={binaries(name) / file}:{bias:#x}" for file, bias in biases.items()]
    return [traces(name) / "pt.bin", "--cpu", cpu, *elves]


@DECODERS
@pytest.mark.parametrize("name", RAW)
def test_raw_traces_give_libipts_counts(name, decoder):
    decoded = decode(*raw_arguments(name), "--decoder", decoder)
    assert decoded.counts == RAW[name][2]
    assert decoded.totals["decode_errors"] == decoded.totals["missing_code"] == 0


@pytest.mark.parametrize("name", RAW)
def test_sideband_names_the_same_code(name):
    sideband = binaries(f"{name}/sideband.pevent")
    decoded = decode(
        traces(name) / "pt.bin",
        "--cpu",
        RAW[name][0],
        "--sideband",
        sideband,
        "--symfs",
        binaries(name),
    )
    assert decoded.counts == RAW[name][2]
    assert decoded.json["program"] == "hello"


@pytest.mark.parametrize("form", ["functions", "json", "instructions"])
@pytest.mark.parametrize("name", RAW)
def test_both_decoders_give_the_same_output(name, form):
    timing = ["--mtc-period", 3, "--tsc-ratio", "308:2", "--nominal-ratio", 37, "--format", form]
    fast, libipt = (
        decode(*raw_arguments(name), *timing, "--decoder", each).output
        for each in ("fast", "libipt")
    )
    assert fast.splitlines() == libipt.splitlines()
    if form == "instructions":
        assert sum(not line.startswith(b"#") for line in fast.splitlines()) == RAW[name][2][0]


@DECODERS
def test_a_bundle_without_tsc_has_no_times(tmp_path, decoder):
    path = bundle("lldb-single", tmp_path)
    assert decode(path, "--decoder", decoder).counts == (21, 0, 0)
    lines = (
        decode(path / "trace.json", "--format", "instructions", "--decoder", decoder)
        .output.decode()
        .splitlines()
    )
    listed = [line.split("\t") for line in lines if not line.startswith("#")]
    assert len(listed) == 21
    assert all(row[1] == "tsc=unavailable" and "a.out`main+" in row[3] for row in listed)
    assert "no times" in refusal(path, "--format", "folded")


@DECODERS
def test_a_bundle_goes_on_after_the_absent_loader(tmp_path, decoder):
    path = bundle("lldb-multi-file", tmp_path) / "multi-file-no-ld.json"
    totals = decode(path, "--decoder", decoder)
    assert totals.counts == (45, 3, 2)
    assert "0x7ffff7df1950" in totals.messages
    decoded = decode(path, "--format", "json", "--decoder", decoder)
    assert decoded.gaps == ["missing_code"]
    depths = {call["function"]: call["depth"] for call in decoded.threads[815455]["samples"]}
    assert depths["main"] + 2 == depths["foo()"] + 1 == depths["bar()"]


@DECODERS
@pytest.mark.parametrize("name", ["trace.json", "trace_missing_threads.json"])
def test_a_per_cpu_bundle_credits_the_threads_that_lldb_does(name, decoder):
    decoded = decode(binaries("lldb-multi-core") / name, "--format", "json", "--decoder", decoder)
    ran = {
        tid: {call["function"] for call in thread["samples"]}
        for tid, thread in decoded.threads.items()
    }
    assert ran == {3497496: {"foo()"}, 3497497: {"bar()"}}


def test_a_bundle_of_another_build_is_not_decoded(tmp_path):
    path = bundle("lldb-single", tmp_path) / "trace.json"
    path.write_text(path.read_text().replace("6AA9A4E2", "00000000"))
    decoded = decode(path)
    assert decoded.counts == (0, 0, 0)
    assert "a.out has build ID 6aa9a4e2" in decoded.messages


def perf_dump(path):
    return run(tool("perf"), "report", "-f", "-D", "-i", path, errors="replace")


def perf_clock(path):
    dump = perf_dump(path)
    return [
        int(re.search(rf"Time {name} +(\d+)", dump)[1]) for name in ("Zero", r"Mul\w+", "Shift")
    ]


def packets_of(path):
    listed = run(PROGRAMS / "list_packets", path, *perf_clock(path))
    return [line.split() for line in listed.splitlines()]


def nanoseconds(text):
    return int(text.rstrip(":").replace(".", ""))


def test_a_perf_file_has_the_packets_that_perf_counts():
    path = traces("perf-data") / PERF_FILES[0]
    counts = collections.Counter(kind for kind, _, _ in packets_of(path))
    del counts["other"]
    assert counts == {"PSB": 10, "TNT": 69_516, "TIP": 12_039, "MTC": 2_802, "TSC": 24}
    listed = re.findall(r"(?m)^\.  [0-9a-f]{8}: .{49}(PSB|TNT|TIP|MTC|TSC)(?: |$)", perf_dump(path))
    assert counts == collections.Counter(listed)


def test_packet_times_are_perfs_to_the_nanosecond(tmp_path):
    path = Path(shutil.copy(traces("perf-data") / PERF_FILES[0], tmp_path))
    lines = perf_script(path, "--itrace=qi1i", "--ns", "-F", "time,event,ip")
    theirs = {
        (nanoseconds(time), ip)
        for time, event, ip in map(str.split, lines)
        if event == "instructions:"
    }
    ours = {(int(time), ip) for kind, time, ip in packets_of(path) if kind == "TIP"}
    assert len(ours) > 5000
    assert ours <= theirs


def test_samples_and_user_code_lie_where_perf_puts_them(tmp_path):
    path = Path(shutil.copy(traces("perf-data") / PERF_FILES[0], tmp_path))
    zero, mult, shift = perf_clock(path)
    lines = perf_script(path, "--itrace=qi1i", "--ns", "-F", "tid,time,event,ip,dso")
    theirs = [
        (int(tid), nanoseconds(time), event, dso)
        for tid, time, event, _, dso in map(str.split, lines)
    ]
    (thread,) = decode(path, "--format", "json").json["threads"]

    def perf_time(event):
        return (zero + (int(event["tsc"], 16) * mult >> shift)) % 2**64

    stacks = [sample for sample in thread["samples"] if sample["kind"] == "stack"]
    cycles = [row for row in theirs if row[2] == "cycles:"]
    assert len(stacks) == len(cycles) == 15
    for stack, (tid, time, _, dso) in zip(stacks, cycles):
        assert tid == thread["tid"]
        assert 0 <= time - perf_time(stack) <= 1
        assert stack["function"] == "[kernel]" if "kernel" in dso else stack["module"] in dso
    in_user = [
        time
        for _, time, event, dso in theirs
        if event != "cycles:" and dso.startswith("(/") and ".ko" not in dso
    ]
    gaps = [perf_time(gap) for gap in thread["gaps"] if gap["reason"] == "missing_code"]
    assert gaps[0] == in_user[0]
    assert gaps[-1] <= in_user[-1]


@DECODERS
@pytest.mark.parametrize("name", PERF_FILES)
def test_a_perf_file_without_its_programs_names_them(name, decoder):
    path = traces("perf-data") / name
    decoded = decode(path, "--format", "json", "--decoder", decoder)
    assert [thread["name"] for thread in decoded.json["threads"]] == ["echo"]
    assert decoded.json["clock"]["tsc_hz"] == 1_200_000_000
    assert "missing_code" in decoded.gaps and "decode_error" not in decoded.gaps
    assert re.search("/lib64/ld-2.23.so .*--symfs", decoded.messages)
    piped = decode("-", "--format", "json", "--decoder", decoder, input=path.read_bytes())
    assert json.loads(piped.output) == decoded.json
