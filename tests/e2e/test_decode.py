"""The `ptagent decode` command: its formats, filters, refusals and resources."""

import json
import re
import shutil
import struct

import perf_files as pf
import pytest
from decoding import CALLS_PER_ROUND, RECORDED, decode, on_terminal, perf_script, record, refusal
from harness import attempt, environment, needs_model, run, tool, wait_for

ROUNDS = 50


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "perf.data"
    return path, record(path, ROUNDS, "thread")[0]


@pytest.fixture
def path(recorded):
    return recorded[0]


@needs_model
@pytest.mark.parametrize("decoder", ["fast", "libipt"])
def test_counts_are_the_true_ones(recorded, decoder):
    decoded = decode(recorded[0], "--decoder", decoder)
    assert decoded.counts == recorded[1]
    assert {
        name: decoded.rows[name]["calls"] / ROUNDS / 2 for name in CALLS_PER_ROUND
    } == CALLS_PER_ROUND
    assert decoded.json["program"] == "recorded"


@needs_model
def test_filters_narrow_the_trace(path):
    everything = decode(path, "--format", "json")
    assert not everything.json["truncated"]
    tid = max(everything.threads)
    assert decode(path, "--tid", tid).rows["work"]["calls"] == ROUNDS

    def calls(*filters):
        return decode(path, "--format", "json", "--tid", tid, *filters).threads[tid]["samples"]

    assert {call["function"] for call in calls("--function", "leaf")} == {"leaf"}
    assert len(calls("--function", "leaf")) == ROUNDS * CALLS_PER_ROUND["leaf"]
    assert len(calls("--limit", 5)) == 5
    assert calls("--min-duration", "2 us") == [
        call for call in calls() if call["duration_ns"] >= 2000
    ]
    middle = calls("--function", "work")[0]["time_ns"] + 5000
    for call in calls("--from", f"{middle}ns", "--to", f"{middle + 1000}ns"):
        assert (
            middle - 1 <= call["time_ns"] + call["duration_ns"] and call["time_ns"] <= middle + 1000
        )
    assert list(decode(path, "--sort", "calls", "--limit", 1).rows) == ["leaf"]
    assert "nothing in the recording" in refusal(path, "--tid", 1)


@needs_model
def test_instructions_can_be_paged(path):
    def listed(*filters):
        lines = decode(path, "--format", "instructions", *filters).output.decode().splitlines()
        return [line for line in lines if not line.startswith("#")]

    assert listed("--skip", 90, "--limit", 10) == listed("--limit", 100)[90:]
    assert [line.split()[0] for line in listed("--skip", 90, "--limit", 2)] == ["90", "91"]


@needs_model
def test_the_ending_gives_the_format(path, tmp_path):
    starts = {
        "a.pb.gz": b"\x1f\x8b",
        "a.html": b"<!",
        "a.svg": b"<",
        "a.perfetto.json": b"{",
        "a.data": b"PERFILE2",
    }
    for name, start in starts.items():
        assert decode(path, "-o", tmp_path / name).output == b""
        assert (tmp_path / name).read_bytes().startswith(start)
    assert sorted(file.name for file in tmp_path.iterdir()) == sorted(starts)
    assert re.search(
        rb"main;serve;work(;descend){5};leaf \d+", decode(path, "--format", "folded").output
    )
    assert "names no format" in refusal(path, "-o", tmp_path / "a.xyz", status=2)
    assert "would replace the recording" in refusal(path, "-o", path)


@needs_model
def test_a_terminal_gets_a_table_and_nothing_binary(path):
    assert re.search(r"^[^{]*\bleaf\b", on_terminal(path))
    assert '{"schema": 1' in on_terminal(path, "--format", "functions", "--limit", 1)
    assert "not for a terminal" in on_terminal(path, "--format", "pprof")


@needs_model
def test_a_written_perf_file_is_read_back_by_both_tools(path, tmp_path):
    tid = min(decode(path, "--format", "json", "--limit", 1).threads)
    copy = tmp_path / "copy.data"
    decode(path, "--tid", tid, "-o", copy)
    original = decode(path, "--tid", tid)
    assert decode(copy).counts == original.counts
    assert decode(copy).rows["work"]["total_ns"] == pytest.approx(
        original.rows["work"]["total_ns"], abs=2
    )
    lines = perf_script(copy, "--itrace=cre", "-F", "comm,tid,flags,addr,sym,ip")
    assert not [line for line in lines if "trace error" in line]
    assert sum(line.endswith(" work") and " call " in line for line in lines) == ROUNDS


@needs_model
def test_a_live_window_is_read_by_both_tools(start, tmp_path):
    host = start([RECORDED, 10**9], model=[], cpu_budget="100%").ready()
    path = tmp_path / "window.data"

    def anchored_window():
        status, _, body = host.request("/trace?format=perf")
        path.write_bytes(body)
        return status == 200 and {"main", "leaf"} <= decode(path).rows.keys()

    wait_for(anchored_window, "a window with a stack sample")
    decoded = decode(path)
    assert decoded.totals["decode_errors"] == decoded.totals["stack_samples"] == 0
    assert decoded.json["clock"]["start"] is not None
    lines = perf_script(path, "--itrace=cr", "-F", "hw:tid,flags,addr,sym,ip")
    calls = sum(" call " in line for line in lines)
    assert calls == pytest.approx(decoded.totals["call_instructions"], abs=1)


@pytest.mark.parametrize("graph", ["fp", "dwarf"])
@pytest.mark.parametrize("form", ["file", "pipe", "compressed"])
def test_perfs_own_stack_samples_become_a_profile(tmp_path, graph, form):
    path = tmp_path / "perf.data"
    output = {"file": ["-o", path], "pipe": ["-o", "-"], "compressed": ["-z", "-o", path]}[form]
    options = ["-N", "-e", "cpu-clock:u", "-c", 2_000_000, "--call-graph", graph, *output]
    done = attempt(
        tool("perf"), "record", *options, RECORDED, 100_000, env={"HOME": str(tmp_path)}, text=False
    )
    if done.returncode:
        pytest.skip(f"perf record can't do this here: {done.stderr}")
    if form == "pipe":
        path.write_bytes(done.stdout)
    decoded = decode(path)
    samples = len(perf_script(path, "-F", "tid", "-G"))
    assert (decoded.json["source"], decoded.totals["stack_samples"]) == ("perf", samples)
    assert decoded.totals["cpu_ns"] == samples * 2_000_000
    assert decoded.rows["main"]["cpu_total_ns"] > decoded.totals["cpu_ns"] / 2
    assert decoded.rows["leaf"]["calls"] is None
    if decoded.json["clock"]["tsc_hz"] == 10**9:  # perf's nanoseconds stand in for the TSC
        assert decode(path, "--tsc-hz", "3000M").output == decoded.output
    assert b"main;serve;work;descend;descend" in decode(path, "--format", "folded").output


@pytest.mark.parametrize("compression", ["none", "zlib"])
def test_the_memory_setting_makes_room_for_large_dwarf(tmp_path, compression):
    source, program, path = tmp_path / "a.c", tmp_path / "program", tmp_path / "perf.data"
    source.write_text(
        "static inline void inner(void) { for (volatile int i = 0; i < 20000000; i++); }\n"
        "int main(void) { inner(); }\n"
        '__asm__(".pushsection .debug_ranges; .zero 25 << 20; .popsection");\n'
    )
    run(tool("gcc"), "-O2", "-g", f"-Wl,--compress-debug-sections={compression}", source, "-o", program)
    options = ["-N", "-e", "cpu-clock:u", "-c", 500_000, "-o", path]
    if attempt(tool("perf"), "record", *options, program, env={"HOME": str(tmp_path)}).returncode:
        pytest.skip("perf record can't sample here")
    plain = decode(path)
    assert "inner" not in plain.rows and "raise PTAGENT_MEMORY" in plain.messages
    raised = decode(path, env=environment(memory="128M"))
    assert "inner" in raised.rows and "PTAGENT_MEMORY" not in raised.messages
    assert "valid values" in refusal(path, status=2, env=environment(memory="much"))
    program.unlink()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no recording is named"),
        (["a", "b"], "more than one"),
        (["a", "--format", "xml"], "functions"),
        (["a", "--decoder", "slow"], "fast, or libipt"),
        (["a", "--cpu", "6/85/4/1"], "such as 6/85/7"),
        (["a", "--elf", "a.out:12x"], "--elf can't be"),
        (["a", "--jobs", "0"], "--jobs can't be"),
        (["a", "--symfs", "/nonexistent"], "--symfs can't be"),
        (["a", "--min-duration", "5", "--format", "json"], "such as 20us"),
        (["a", "--min-duration", "5ms"], "doesn't apply to the format functions"),
        (["a", "--time-mult", "5"], "belong together"),
        (["a", "--limit"], "needs a value"),
        (["a", "--colour"], "unknown option '--colour'"),
        (["a", "-xy"], "unknown option '-x'"),
    ],
)
def test_a_wrong_command_line_is_explained(arguments, message):
    assert message in refusal(*arguments, status=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "can't open"),
        (b"", "is empty"),
        (b"hello", "neither a perf.data nor"),
        (b"PERFILE2\x68\0\0\0\0\0\0\0", "cut or damaged in its header"),
        (pf.PerfFile().as_pipe(), "neither an Intel PT trace nor samples"),
        (pf.PerfFile().as_pipe() + pf.record(pf.COMPRESSED, bytes(8)), "can't be unpacked"),
        (pf.PerfFile(sample_type=pf.SAMPLE_TYPE | 1 << 20).as_pipe(), "without --aux-sample"),
        (pf.PerfFile().as_pipe() + pf.record(80, struct.pack("<QQ", 24, 1)), "without --threads"),
        (b'{"type":\n oops}', "line 2"),
        (b'{"type": "intel-pt"}', '"cpuInfo" must be an object'),
    ],
)
def test_an_unusable_file_is_explained(tmp_path, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    assert message in refusal(tmp_path / "file")


def test_a_json_file_that_starts_oddly_is_still_taken_for_a_bundle(tmp_path):
    (tmp_path / "trace.json").write_text("// saved by hand\n{}")
    assert "not valid JSON: line 1" in refusal(tmp_path)


def test_a_folder_without_a_recording_is_called_a_folder(tmp_path):
    assert "is a folder" in refusal(tmp_path)


def test_the_remedy_for_unknown_code_suits_the_kind_of_recording(tmp_path):
    (tmp_path / "trace.json").write_text(json.dumps(bundle(tmp_path, systemPath="/gone")))
    file = pf.PerfFile()
    file.add_trace((tmp_path / "7.trace").read_bytes(), 7)
    (tmp_path / "perf.data").write_bytes(file.as_file())
    for arguments, remedy in [
        (["trace.json"], "to the bundle"),
        (["7.trace", "--elf", RECORDED], "--elf FILE:BIAS"),
        (["perf.data"], "perf record -m"),
    ]:
        assert re.search(f"no known file.*{remedy}", decode(*arguments, cwd=tmp_path).messages)


def test_a_device_is_not_read_forever():
    assert "neither a file nor a pipe" in refusal("/dev/zero")


def bundle(folder, **module):
    """Writes a trace that stops at the entry of the module, and returns its description."""
    entry = int.from_bytes(RECORDED.read_bytes()[24:32], "little")
    ring = pf.Ring(pf.Clock())
    ring.psb(0x400000 + entry)
    ring.address(pf.PGD, None)
    (folder / "7.trace").write_bytes(ring.bytes)
    module["loadAddress"] = 0x400000
    return {
        "type": "intel-pt",
        "cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4},
        "tscPerfZeroConversion": {"timeMult": 1, "timeShift": 1, "timeZero": 2**64 - 4096},
        "processes": [
            {"pid": 7, "threads": [{"tid": 7, "iptTrace": "7.trace"}], "modules": [module]}
        ],
    }


@pytest.mark.parametrize("place", ["usr/bin/server", "server"])
@pytest.mark.parametrize("copy", [{}, {"file": "modules/server"}])
def test_a_bundles_missing_file_is_found_in_symfs(tmp_path, place, copy):
    program = tmp_path / "symfs" / place
    program.parent.mkdir(parents=True)
    shutil.copy(RECORDED, program)
    description = bundle(tmp_path, systemPath="/usr/bin/server", **copy)
    (tmp_path / "trace.json").write_text(json.dumps(description))
    decoded = decode(tmp_path, "--format", "json", "--symfs", tmp_path / "symfs")
    assert decoded.threads[7]["samples"][0]["function"] == "_start"


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace("18446744073709547520", '" 0xFFFFFFFFFFFFF000"'),
        lambda text: text.replace('"intel-pt"', '"Intel-PT"').replace('"tid": 7', '"tid": "7"'),
        lambda text: text,
    ],
)
def test_a_bundle_may_be_spelt_in_several_ways(tmp_path, respell):
    shutil.copy(RECORDED, tmp_path / "my program")
    description = bundle(tmp_path, systemPath="/gone", file="my program")
    (tmp_path / "trace.json").write_bytes(respell(json.dumps(description, indent=1)).encode())
    decoded = decode(tmp_path, "--format", "json")
    assert decoded.json["clock"]["tsc_hz"] == 2 * 10**9
    first = decoded.threads[7]["samples"][0]
    assert (first["function"], first["module"]) == ("_start", "my program")
