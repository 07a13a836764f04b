"""`ptagent decode` on large files: every core, bounded memory, and a progress bar."""

import os
import re
import shutil
import struct
import subprocess
import time

import perf_files as pf
import pytest
from decoding import RECORDED, decode, on_terminal, record, take_apart
from harness import LONG, PTAGENT, needs_model, tool

pytestmark = needs_model
MOST_MIB = 256
ROUNDS = 300


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "perf.data"
    yield path, record(path, 10**9, model=["--max-bytes", "1G" if LONG else "10M"])[0]
    path.unlink()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return take_apart(tmp_path_factory.mktemp("source") / "perf.data", ROUNDS)


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "perf.data"
    (tmp_path / "perf.data").unlink(missing_ok=True)


def copies_of(source, mode, size):
    """Processes that each make the run in two threads, on a CPU of their own; and how many."""
    tasks = (10, 10), (10, 11)
    machine = pf.Machine(mode)
    for at in range(0, len(source.stays), 3):
        for task in tasks:
            machine.run(task, 0, source.stays[at : at + 3])
    file = pf.PerfFile(per_cpu=mode != "thread")
    count = size // sum(len(ring.bytes) for ring in machine.rings.values()) + 1
    for cpu in range(count):
        pid = 10 * (cpu + 1)
        file.start((pid, pid), "recorded", source.mappings)
        for switch in machine.file.sideband:
            _, misc, _, _, tid, when = struct.unpack_from("<IHHiiQ", switch)
            file.tell(pf.SWITCH, b"", (pid, pid + tid % 10), when, cpu, misc)
        for key, ring in machine.rings.items():
            file.add_trace(ring.bytes, *((pid + key % 10,) if mode == "thread" else (-1, cpu)))
    return file.as_file(), 2 * count


def peak_mib(path, *arguments):
    """GNU time is small, where a child of this process would start out with all of its memory."""
    log = path.with_suffix(".time")
    command = [tool("time"), "-o", log, "-f", "%M", PTAGENT, "decode", path, *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, env={"TMPDIR": path.parent}, check=True)
    return int(log.read_text()) / 1024


def test_several_cores_give_the_result_of_one(large):
    alone = decode(large[0], "--jobs", 1)
    assert alone.counts == large[1]
    assert decode(large[0], "--jobs", 3).output == alone.output


@pytest.mark.parametrize("mode", ["thread", "cpu"])
def test_small_threads_share_the_cores_with_the_result_of_one(source, path, mode):
    data, threads = copies_of(source, mode, 7 << 20)
    path.write_bytes(data)
    alone = decode(path, "--jobs", 1)
    assert alone.counts == tuple(threads * count for count in source.counts)
    assert alone.rows["work"]["calls"] == threads * ROUNDS
    for jobs in 2, 64:
        assert decode(path, "--jobs", jobs).output == alone.output


def test_a_terminal_shows_progress_while_output_goes_elsewhere(large):
    def trickle(pipe):
        """Once more than a pipe's worth is in, the command is running: outwait a short run."""
        with large[0].open("rb") as file:
            pipe.write(file.read(2 << 20))
            time.sleep(0.15)
            pipe.write(file.read(2 << 20))

    shown = on_terminal("-", "--format", "functions", stdout=subprocess.DEVNULL, feed=trickle)
    assert re.search(r"\rreading +\[[# ]+\] +\d+%.*\rdecoding \[[# ]+\] +\d+%.*\r\x1b\[K", shown)


@pytest.mark.parametrize("jobs", [1, 64])
def test_memory_is_bounded_for_a_long_trace(large, path, jobs):
    if LONG:
        path.symlink_to(large[0])
    else:
        # Zeroes are valid trace, and a hole in a file holds them for nothing.
        file = pf.PerfFile()
        file.add_chunk(pf.PSB + b"\x02\x23", 0, 1)
        data = bytearray(file.as_pipe())
        size = 300 << 20
        data[-64:-56] = (24 + size).to_bytes(8, "little")
        path.write_bytes(data)
        os.truncate(path, len(data) + size)
    assert peak_mib(path, f"-j{jobs}") < MOST_MIB


def add_aliases(program, count):
    """Gives the program's entry that many more symbols."""
    data = bytearray(program.read_bytes())
    entry, _, headers = struct.unpack_from("<3Q", data, 24)
    header = next(at for at in range(headers, len(data), 64) if data[at + 4] == 2)  # SHT_SYMTAB
    start, size = struct.unpack_from("<2Q", data, header + 24)
    symbols = [data[at : at + 24] for at in range(start, start + size, 24)]
    alias = next(each for each in symbols if each[8:16] == struct.pack("<Q", entry))
    struct.pack_into("<2Q", data, header + 24, len(data), size + 24 * count)
    program.write_bytes(data + b"".join(symbols) + alias * count)


def test_memory_is_bounded_for_a_large_symbol_table_on_many_cores(path):
    program = path.with_name("program")
    shutil.copy(RECORDED, program)
    own = take_apart(path, ROUNDS, program=program)
    add_aliases(program, 1_500_000)
    data, threads = copies_of(own, "thread", 34 << 20)
    path.write_bytes(data)
    assert peak_mib(path, "-j16") < MOST_MIB
    assert decode(path, "-j16").rows["work"]["calls"] == threads * ROUNDS
    program.unlink()


def test_memory_is_bounded_for_many_processes(path):
    """Each of these would take 300 bytes of the heap."""
    file = pf.PerfFile()
    file.add_chunk(pf.PSB + b"\x02\x23", 0, 1)
    switch = struct.Struct("<IHHiiQQQ")
    with path.open("wb") as out:
        out.write(file.as_pipe())
        out.writelines(switch.pack(pf.SWITCH, 0, 40, n, n, n, 0, 1) for n in range(2, 1_200_000))
    assert peak_mib(path) < MOST_MIB
