"""Writes valid inputs for the fuzz targets to start from: seeds.py FOLDER"""

import json
import struct
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "e2e"))
import perf_files as pf  # noqa: E402

CODE = 0x400100
PARENT, CHILD = (7, 7), (8, 8)
MAPPING = (2, struct.pack("<QQQ24xII16s", 0x400000, 0x1000, 0, 5, 2, b"/program"))
# A round of support.c's program: a direct and an indirect call, then its system call.
STAY = [
    (pf.PGE, CODE),
    ("tnt", b"\x16"),
    ("mtc",),
    (pf.TIP, CODE + 0x17),
    ("psb", CODE + 0x17),
    (pf.TIP, CODE + 9),
    (pf.PGD, None),
]


def machine_after_a_run(mode, kernel=False):
    machine = pf.Machine(mode, kernel)
    machine.file.start(PARENT, "program", [MAPPING])
    machine.file.fork(CHILD, PARENT, pf.START)
    for task, cpu in (PARENT, 0), (CHILD, 0), (PARENT, 1), (CHILD, 0):
        machine.run(task, cpu, [STAY, STAY])
    machine.file.start(CHILD, "again", [MAPPING], time=machine.clock.now)
    machine.run(CHILD, 0, [STAY])
    machine.file.tell(pf.AUX, struct.pack("<QQQ", 0, 150, 1), PARENT, pf.START)
    return machine


def sample(*words):
    return pf.record(9, struct.pack(f"<{len(words)}Q", *words), misc=2)


def perf_data():
    for mode, kernel in ("thread", False), ("cpu", False), ("wide", True):
        file = machine_after_a_run(mode, kernel).finish()
        yield file.as_file()
    file.address_filter = b"filter 0x100/0x17@/program, filter 0x400117/9"
    yield file.as_file()
    clock = struct.pack("<IIQQQ", 1, 64, 0, 1000, pf.SAMPLE_TYPE | 0x20).ljust(64, b"\0")
    yield file.as_pipe() + b"".join(
        [
            pf.record(pf.ATTR, clock + struct.pack("<Q", 2)),
            sample(2, CODE, 7 << 32 | 7, pf.START + 900, 0, 3, CODE + 0x17, CODE + 7, 0),
            pf.record(pf.FEATURE, struct.pack("<QI20s", 9, 20, b"GenuineIntel,6,78,3")),
            pf.record(67, bytes(4) + b"i" * 24 + b"/other\0\0"),
        ]
    )
    # A zstd frame with one stored block, in the two kinds of record.
    plain, file.sideband = b"".join(file.sideband), []
    frame = b"\x28\xb5\x2f\xfd\x00\x50" + (len(plain) << 3).to_bytes(3, "little") + plain
    yield (
        file.as_pipe()
        + pf.record(pf.COMPRESSED, frame[:99])
        + pf.record(pf.COMPRESSED2, struct.pack("<Q", len(frame) - 99) + frame[99:] + bytes(2))
    )
    trace = machine_after_a_run("thread").rings[8].bytes
    file = pf.PerfFile(snapshot=True)
    file.start(CHILD, "program", [MAPPING])
    for start in 0, 100:
        file.add_chunk(trace[start : start + 300], 5, 8)
    yield file.as_file()


def sideband():
    machine = machine_after_a_run("cpu")
    trace = machine.rings[0].bytes
    yield struct.pack("<H", len(trace)) + trace + b"".join(machine.file.sideband)


def bundle():
    module = {"systemPath": "program", "loadAddress": "0x400000", "uuid": "AB-CD"}
    process = {"pid": 7, "threads": [{"tid": 7, "iptTrace": "part"}], "modules": [module]}
    common = {
        "type": "intel-pt",
        "cpuInfo": {"family": 6, "model": 85, "stepping": 4},
        "tscPerfZeroConversion": {"timeMult": 1, "timeShift": 0, "timeZero": 2**64 - 1},
    }
    cpus = [{"id": 0, "iptTrace": "part", "contextSwitchTrace": "part"}]
    kernel = {"file": "program", "loadAddress": 0x400000}
    for rest in {"processes": [process]}, {"cpus": cpus}, {"cpus": cpus, "kernel": kernel}:
        yield json.dumps(common | rest).encode() + b"\0" + machine_after_a_run("cpu").rings[0].bytes


def record():
    for each in machine_after_a_run("wide").file.sideband:
        yield struct.pack("<IIIQI", pf.SAMPLE_TYPE, 0, 0, 0, 1) + each
    yield struct.pack("<IIIQI", 0x3030, 8, 0, 0x180, 1) + sample(1, 5, 1, CODE, 2, 3, 4, 8, 9, 8)


def trace():
    code = bytes.fromhex("7405 e809000000 ffd0 0f05 75f3 ffe0 90 7405 e8f9ffffff c3 ebfe")
    ring = pf.Ring(pf.Clock())
    ring.clock.listeners.append(ring)
    ring.play((STAY * 3)[1:])
    for settings in 0x13, 0x5F:
        yield bytes([settings, len(code)]) + code + ring.bytes
    yield bytes([0, len(code)]) + code + b"\x02\xa3\x55\x55\x55\x01\0\0\x02\xf3\x3d\x18\x01\x01"


def elf():
    for debug in "-g0", "-gdwarf-4", "-gdwarf-5":
        options = [debug, "-O2", "-shared", "-fPIC", "-fuse-ld=lld", "-DSTEP=first_step", "-o", "-"]
        source = TESTS / "programs/decode/plugin.c"
        yield subprocess.run(["clang", *options, source], stdout=subprocess.PIPE, check=True).stdout


def jit_map():
    yield b"400000 100 first\n0x400080 0x200 LazyCompile:*second file.js:1\r\n400f00 10 cut"


def maps():
    yield b"400000-401000 r-xp 00001000 fe:01 1234   /a b (deleted)\n7000-8000 rw-s 0 00:00 0\n"


def units():
    yield from (b"64 MiB", b"0.5s", b"2%", b"intel-pt", b"0xffffffffffffffff", b"on")


if __name__ == "__main__":
    for target in perf_data, sideband, bundle, record, trace, elf, jit_map, maps, units:
        folder = Path(sys.argv[1]) / target.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(target()):
            (folder / f"seed-{index}").write_bytes(seed)
