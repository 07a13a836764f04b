"""Every form of recording gives what the same run gives per thread, and damage gives the rest."""

import json
import random
import re
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import perf_files as pf
import pytest
from decoding import (
    CALLS_PER_ROUND,
    RECORDED,
    attempt_decode,
    decode,
    perf_script,
    record,
    refusal,
    take_apart,
)
from harness import PROGRAMS, attempt, needs_model, run, tool

pytestmark = needs_model
ROUNDS = 100
PARENT, THREAD, CHILD = (100, 100), (100, 101), (202, 202)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return take_apart(tmp_path_factory.mktemp("source") / "perf.data", ROUNDS)


@pytest.fixture(scope="module")
def single(source):
    """The run as one thread's trace."""
    machine = pf.Machine("thread")
    machine.run(PARENT, 0, source.stays)
    return bytes(machine.rings[PARENT[1]].bytes)


@pytest.fixture
def save(tmp_path):
    def write(data, name="perf.data"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def file_for(source, **options):
    file = pf.PerfFile(**options)
    file.start(PARENT, "recorded", source.mappings)
    return file


def share_cpus(source, mode, traces_kernel=False, longest=12):
    """A process, its thread and its child each make the run, in turns on three CPUs."""
    machine = pf.Machine(mode, traces_kernel)
    machine.file.start(PARENT, "recorded", source.mappings)
    for task in THREAD, CHILD:
        machine.file.fork(task, PARENT, pf.START)
    chance = random.Random(1)
    left = {task: source.stays for task in (PARENT, THREAD, CHILD)}
    while waiting := [task for task, stays in left.items() if stays]:
        task, count = chance.choice(waiting), chance.randint(1, longest)
        machine.run(task, chance.randrange(3), left[task][:count])
        left[task] = left[task][count:]
    return machine


def calls_by_thread(path):
    threads = decode(
        path, "--format", "json", "--function", "work", "--min-duration", "1ns"
    ).threads
    return {tid: (thread["pid"], thread["samples"]) for tid, thread in threads.items()}


@pytest.mark.parametrize("longest", [2, 200])
@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("mode", ["cpu", "wide"])
def test_stacks_and_times_survive_switches_and_migrations(source, save, mode, kernel, longest):
    expected = save(share_cpus(source, "thread", False, longest).finish().as_file(), "thread.data")
    path = save(share_cpus(source, mode, kernel, longest).finish().as_file())
    decoded = decode(path)
    assert decoded.counts == tuple(3 * count for count in source.counts)
    assert decoded.totals["decode_errors"] == 0
    assert decoded.rows["work"]["calls"] == 3 * ROUNDS
    assert decoded.rows["work"]["cut_calls"] == 0
    assert decoded.rows == decode(expected).rows == decode(path, "--decoder", "libipt").rows
    calls = calls_by_thread(path)
    assert {tid: pid for tid, (pid, _) in calls.items()} == {100: 100, 101: 100, 202: 202}
    assert calls == calls_by_thread(expected)


def test_perf_agrees_whose_calls_they_are(source, save):
    path = save(share_cpus(source, "cpu").finish(chunk=2**30).as_file())
    lines = perf_script(path, "--itrace=ce", "-F", "tid,flags")
    assert not [line for line in lines if "trace error" in line]
    for _, tid in PARENT, THREAD, CHILD:
        calls = sum(line.split() == [str(tid), "call"] for line in lines)
        assert decode(path, "--tid", tid).totals["call_instructions"] == calls


def test_kernel_code_is_a_gap_and_switches_are_time_off_the_cpu(source, save):
    path = save(share_cpus(source, "wide", traces_kernel=True).finish().as_file())
    decoded = decode(path, "--format", "json", "--tid", CHILD[1])
    assert set(decoded.gaps) == {"kernel"}
    assert len(decoded.gaps) >= len(source.stays) - 1
    assert min(span["duration_ns"] for span in decoded.threads[202]["off_cpu"]) == 2 * pf.MTC_TICKS


def test_a_pipe_reads_like_a_file(source, save):
    file = share_cpus(source, "cpu").finish()
    expected = decode(save(file.as_file())).output
    assert decode(save(file.as_pipe(), "pipe.data")).output == expected
    assert decode("-", input=file.as_pipe()).output == expected
    assert decode("-", input=file.as_file()).output == expected


def compressed(file, kind):
    """As by `perf record -z`: the kernel's records are one zstd stream, cut anywhere."""
    packed = attempt(tool("zstd"), input=b"".join(file.sideband), text=False).stdout
    parts = [packed[at : at + 501] for at in range(0, len(packed), 501)]
    if kind == pf.COMPRESSED2:
        parts = [struct.pack("<Q", len(part)) + part + bytes(-len(part) % 8) for part in parts]
    return replace(file, sideband=[], chunks=file.chunks + [pf.record(kind, p) for p in parts])


@pytest.mark.parametrize("kind", [pf.COMPRESSED, pf.COMPRESSED2])
def test_compressed_records_read_like_plain_ones(source, save, kind):
    file = share_cpus(source, "cpu", longest=2).finish()
    expected = decode(save(file.as_file()))
    assert decode(save(compressed(file, kind).as_file())) == expected
    assert decode("-", input=compressed(file, kind).as_pipe()) == expected


def test_a_compression_bomb_is_not_unpacked(save):
    file = compressed(pf.PerfFile(sideband=[pf.record(68, b"") * (8 << 20)]), pf.COMPRESSED)
    assert re.search(r"offset \d+ .*can't be unpacked", refusal(save(file.as_file())))


@pytest.mark.parametrize("mode", ["thread", "cpu"])
def test_exec_brings_new_code_and_a_new_stack(source, save, tmp_path, mode):
    first = take_apart(tmp_path / "true.data", program=shutil.which("true"))
    machine = pf.Machine(mode)
    machine.file.start(PARENT, "true", first.mappings)
    machine.run(PARENT, 0, first.stays)
    machine.file.start(PARENT, "recorded", source.mappings, time=machine.clock.now - 1)
    machine.run(PARENT, 0, source.stays)
    path = save(machine.finish().as_file())
    decoded = decode(path)
    assert decoded.counts == tuple(map(sum, zip(first.counts, source.counts)))
    assert decoded.totals["decode_errors"] == 0

    def depth_of_main(recording):
        (thread,) = decode(recording, "--format", "json", "--function", "main").threads.values()
        return thread["name"], thread["samples"][0]["depth"]

    assert depth_of_main(path) == depth_of_main(source.path)


@pytest.mark.parametrize("timing", ["mtc", "cyc"])
def test_a_reused_address_gets_each_librarys_bytes_and_names(tmp_path, timing):
    plugins = [PROGRAMS / f"librecorded_{name}.so" for name in ("first", "second", "first")]
    counts, printed = record(tmp_path / "perf.data", 7, *plugins, model=["--timing", timing])
    assert len({int(line, 16) >> 12 for line in printed.split()}) == 1
    for decoder in "fast", "libipt":
        decoded = decode(tmp_path / "perf.data", "--decoder", decoder)
        assert decoded.counts == counts
        assert decoded.rows["first_step"]["calls"] == decoded.rows["second_step"]["calls"] == 14
        assert decoded.rows["second_step"]["module"] == "librecorded_second.so"


def snapshots(source, trace, spans):
    file = file_for(source, snapshot=True)
    for start, end in spans:
        file.add_chunk(trace[start:end], end % 2**16, PARENT[1])
    return file.as_file()


def test_overlapping_snapshots_count_each_byte_once(source, single, save):
    ends = [*range(30001, len(single), 11003), len(single), len(single)]
    decoded = decode(save(snapshots(source, single, [(max(e - 2**16, 0), e) for e in ends])))
    assert decoded.counts == source.counts
    assert decoded.totals["trace_bytes"] - len(single) in range(8)
    assert decoded.rows["work"]["cut_calls"] == 0


def test_no_call_spans_the_time_between_snapshots(source, single, save):
    spans = [(10_001, 50_000), (60_000, len(single))]
    parts = [decode(save(snapshots(source, single, [span]))).counts for span in spans]
    path = save(snapshots(source, single, spans))
    assert decode(path).counts == tuple(map(sum, zip(*parts)))
    assert decode(path).totals["decode_errors"] == 0
    assert decode(path, "--format", "json").gaps == ["lost"]


def test_coverage_is_null_unless_every_threads_running_time_is_known(source, single, save):
    assert decode(source.path).totals["coverage"] == 1
    assert decode(save(snapshots(source, single, [(10_001, 50_000)]))).totals["coverage"] is None
    file = file_for(source)
    file.add_trace(single, PARENT[1])
    file.fork(THREAD, PARENT, pf.START)
    for start, end in (0, 10_000), (60_000, len(single)):
        file.add_chunk(single[start:end], start, THREAD[1])
    assert decode(save(file.as_file())).totals["coverage"] is None


def test_a_cpus_overwritten_trace_breaks_the_threads_that_ran_there(source, save):
    machine = share_cpus(source, "cpu")
    del machine.rings[1].bytes[: len(machine.rings[1].bytes) // 2]
    path = save(machine.finish().as_file())
    decoded = decode(path)
    assert decoded.totals["decode_errors"] == 0
    assert decoded.rows["work"]["cut_calls"] > 0
    assert "lost" in decode(path, "--format", "json", "--limit", 1).gaps
    whole = calls_by_thread(save(share_cpus(source, "cpu").finish().as_file(), "whole.data"))
    for tid, (_, calls) in calls_by_thread(path).items():
        true = {(c["tsc"], c["function"], c["duration_ns"]) for c in whole[tid][1]}
        seen = {(c["tsc"], c["function"], c["duration_ns"]) for c in calls if c["complete"]}
        assert seen and seen <= true


@pytest.mark.parametrize("at_chunk_end", [False, True])
def test_a_full_ring_is_a_gap_and_not_an_error(source, single, save, at_chunk_end):
    stop, resume = 40_001, 60_000
    trace = single[:stop] + single[resume:]
    file = file_for(source)
    file.tell(pf.AUX, struct.pack("<QQQ", 0, stop, 1), PARENT, pf.START)
    file.add_trace(trace, PARENT[1], chunk=stop if at_chunk_end else 9001)
    path = save(file.as_file())
    assert decode(path).totals["decode_errors"] == 0
    assert decode(path, "--format", "json").gaps == ["lost"]


@pytest.fixture(scope="module")
def whole(source, single):
    """A file whose sideband comes first, and the offsets of its chunks."""
    file = file_for(source)
    file.add_trace(single, PARENT[1])
    file.chunks, file.sideband = file.sideband + file.chunks, []
    data = file.as_file()
    return data, [at for at, kind, _, _ in pf.records(data) if kind == pf.AUXTRACE]


@pytest.mark.parametrize("into_chunk", [0, 3, 20, 5000])
def test_a_cut_file_gives_what_came_before(source, whole, save, into_chunk):
    data, chunks = whole
    path = save(data[: chunks[-3] + into_chunk])
    decoded = decode(path)
    assert ROUNDS / 2 < decoded.rows["work"]["calls"] < ROUNDS
    (offset,) = re.findall(r"perf.data, offset (\d+)", decoded.messages)
    assert chunks[-3] <= int(offset) <= chunks[-3] + into_chunk
    assert decode(path, "--format", "json").gaps == ["lost"]


def test_a_file_that_perf_never_finished_is_read_to_its_end(source, whole, save):
    decoded = decode(save(whole[0][:48] + bytes(8) + whole[0][56:]))
    assert decoded.counts == source.counts
    assert "never finished" in decoded.messages


def test_reading_goes_on_after_a_destroyed_record(whole, save):
    data, chunks = whole
    at = chunks[-6]
    path = save(data[:at] + b"\xff" * 64 + data[at + 64 :])
    decoded = decode(path)
    assert f"offset {at} " in decoded.messages
    assert ROUNDS * 0.7 < decoded.rows["work"]["calls"] < ROUNDS
    assert decoded.totals["decode_errors"] == 0
    assert decode(path, "--format", "json").gaps == ["lost"]


@pytest.mark.parametrize("form", ["functions", "json"])
def test_damaged_packets_are_a_gap_with_their_offset(whole, save, form):
    data, chunks = whole
    at = chunks[-6] + 1000
    decoded = decode(save(data[:at] + b"\x02\xff" * 16 + data[at + 32 :]), "--format", form)
    (offset,) = re.findall(r"perf.data, offset (\d+)", decoded.messages)
    assert abs(int(offset) - at) < 64
    if form == "json":
        assert decoded.gaps in (["decode_error"], ["missing_code"])
    else:
        assert ROUNDS * 0.7 < decoded.rows["work"]["calls"] < ROUNDS


def test_random_damage_never_crashes(source, save):
    data = share_cpus(source, "wide", traces_kernel=True).finish().as_file()
    chance = random.Random(2)
    for _ in range(25):
        damaged = bytearray(data)
        for _ in range(chance.choice([1, 10, 300])):
            at = chance.choice(
                [
                    chance.randrange(400),
                    -chance.randrange(9, 30000),
                    chance.randrange(len(data) - 8),
                ]
            )
            damaged[at : at + 8] = chance.choice([chance.randbytes(8), bytes(8), b"\xff" * 8])
        done = attempt_decode(save(damaged))
        assert done.returncode in (0, 1)
        assert json.loads(done.stdout)["schema"] == 1 if done.returncode == 0 else done.stderr


def test_a_missing_or_rebuilt_program_is_named_with_the_remedy(tmp_path):
    program, moved = tmp_path / "program", tmp_path / "symfs" / "program"
    shutil.copy(RECORDED, program)
    run_ = take_apart(tmp_path / "own.data", 3, program=program)
    note = re.search(rb"\x03\0\0\0GNU\0(.{20})", program.read_bytes(), re.DOTALL)
    run_.mappings = [
        (misc | 1 << 14, body[:24] + struct.pack("<I", 20) + note[1] + body[48:])
        if bytes(program) in body
        else (misc, body)
        for misc, body in run_.mappings
    ]
    machine = pf.Machine("thread")
    machine.file.start(PARENT, "program", run_.mappings)
    machine.run(PARENT, 0, run_.stays)
    path = tmp_path / "perf.data"
    path.write_bytes(machine.finish().as_file())

    moved.parent.mkdir()
    program.rename(moved)
    assert re.search(f"{program} .*can't be opened.*--symfs", decode(path).messages)
    assert "missing_code" in decode(path, "--format", "json").gaps
    shutil.copy(PROGRAMS / "list_packets", program)
    assert re.search(
        f"{program} has build ID .* but {note[1].hex()}.*--symfs", decode(path).messages
    )
    assert "work" not in decode(path).rows
    for library in {body[56:].rstrip(b"\0").decode() for _, body in run_.mappings} - {str(program)}:
        (moved.parent / Path(library).name).symlink_to(library)
    assert decode(path, "--symfs", moved.parent).counts == run_.counts


def test_only_stripped_files_that_matter_are_named_and_the_remedy_once(tmp_path):
    program, plugins = tmp_path / "program", [tmp_path / f"{name}.so" for name in ("a", "b")]
    for original, copy in zip([RECORDED, *[PROGRAMS / "librecorded_first.so"] * 2], [program, *plugins]):
        run(tool("strip"), "-o", copy, original)
    record(tmp_path / "perf.data", ROUNDS, *plugins, program=program)
    listed = decode(tmp_path / "perf.data", "--format", "json", "--limit", 1).messages
    assert "a.so is stripped" in listed and "b.so is stripped" in listed
    assert listed.count("PTAGENT_DEBUG_DIR") == 1
    reported = decode(tmp_path / "perf.data").messages
    assert "program is stripped" in reported and "a.so" not in reported


def test_raw_traces_take_their_code_from_sideband_or_elf_files(source, single, save):
    raw, file = save(single, "pt.bin"), file_for(source)
    file.add_trace(single, PARENT[1])
    timing = ["--tsc-hz", "1000M", "--mtc-period", 3, "--tsc-ratio", "50:2", "--cpu", "6/143/8"]
    sideband = save(b"".join(file.sideband), "sideband.pevent")
    expected = decode(save(file.as_file())).rows
    assert decode(raw, "--sideband", sideband, *timing).rows == expected

    elves = []
    for _, body in source.mappings:
        start, _, offset = struct.unpack_from("<QQQ", body)
        if (path := body[56:].rstrip(b"\0").decode()).startswith("/"):
            elves += ["--elf", f"{path}:{start - offset:#x}"]
    assert decode(raw, *elves, *timing).rows == expected
    untimed = decode(raw, *elves)
    assert untimed.rows["work"]["total_ns"] is None
    assert "--tsc-hz" in untimed.messages
    assert "--elf" in refusal(raw)


def test_a_raw_cpu_trace_is_split_by_its_sideband(source, save):
    machine = pf.Machine("cpu")
    machine.file.start(PARENT, "recorded", source.mappings)
    machine.file.fork(THREAD, PARENT, pf.START)
    for stay in source.stays:
        for task in PARENT, THREAD:
            machine.run(task, 0, [stay])
    decoded = decode(
        save(machine.rings[0].bytes, "pt.bin"),
        *["--sideband", save(b"".join(machine.file.sideband), "sideband"), "--tid", THREAD[1]],
        *[
            "--time-mult",
            1,
            "--time-shift",
            0,
            "--time-zero",
            0,
            "--mtc-period",
            3,
            "--tsc-ratio",
            "50:2",
        ],
    )
    assert decoded.counts == source.counts
    assert {
        name: decoded.rows[name]["calls"] / ROUNDS for name in CALLS_PER_ROUND
    } == CALLS_PER_ROUND


@pytest.mark.parametrize(
    "model",
    [
        ["--timing", "cyc"],
        ["--timing", "tsc"],
        ["--timing", "none"],
        ["--quirks", "all", "--high-tsc"],
        ["--profile", "skylake-x", "--overflow-every", "8K"],
    ],
    ids=" ".join,
)
def test_looking_for_kernel_code_changes_nothing_where_there_is_none(tmp_path, save, model):
    record(tmp_path / "user.data", ROUNDS, model=model)
    data = bytearray((tmp_path / "user.data").read_bytes())
    data[struct.unpack_from("<Q", data, 24)[0] + 40] &= ~(1 << 5)  # exclude_kernel
    expected, decoded = decode(tmp_path / "user.data"), decode(save(data))
    assert "kernel" in decode(save(data), "--format", "json", "--limit", 1).gaps
    for total in "instructions", "call_instructions", "overflows", "decode_errors":
        assert decoded.totals[total] == expected.totals[total]
    for name in CALLS_PER_ROUND:
        row, true = decoded.rows[name], expected.rows[name]
        assert (row["calls"], row["cut_calls"]) == (true["calls"], true["cut_calls"])
        assert row["total_ns"] == pytest.approx(true["total_ns"], rel=0.002)
