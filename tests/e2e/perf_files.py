"""Takes the model's per-thread recordings apart, and writes them again in perf's other forms.

Time here is the TSC, which the files declare to run at 1 GHz, so that perf time equals it.
"""

import struct
from dataclasses import dataclass, field

MMAP2, COMM, EXIT, FORK, AUX, ITRACE_START, SWITCH, SWITCH_CPU_WIDE = 10, 3, 4, 7, 11, 12, 14, 15
ATTR, AUXTRACE_INFO, AUXTRACE, FEATURE, COMPRESSED, COMPRESSED2 = 64, 70, 71, 80, 81, 83
TIP, PGE, PGD, FUP = 0x0D, 0x11, 0x01, 0x1D
PSB = b"\x02\x82" * 8
IP_SIZES = {0: 0, 1: 2, 2: 4, 3: 6, 4: 6, 6: 8}
EXTENDED_SIZES = {0x82: 16, 0x23: 2, 0x03: 4, 0x73: 7, 0xA3: 8}
CRYSTAL_TICKS, MTC_PERIOD = 25, 3
MTC_TICKS = CRYSTAL_TICKS << MTC_PERIOD
START = 1000 * 2**16 * CRYSTAL_TICKS
KERNEL = 0xFFFFFFFF81000000
SAMPLE_TYPE = 0x10087  # IP, TID, TIME, CPU, IDENTIFIER
NO_CPU = 0xFFFFFFFF


def records(data):
    """Offset, type, misc and body of each record of a perf.data; an AUXTRACE's has its trace."""
    at, size = struct.unpack_from("<QQ", data, 40)
    end = at + size
    while at < end:
        kind, misc, size = struct.unpack_from("<IHH", data, at)
        if kind == AUXTRACE:
            size += struct.unpack_from("<Q", data, at + 8)[0]
        yield at, kind, misc, data[at + 8 : at + size]
        at += size


def trace_of(data):
    trace = b""
    for _, kind, _, body in records(data):
        if kind == AUXTRACE:
            trace = trace[: struct.unpack_from("<Q", body, 8)[0]] + body[40:]
    return trace


def mappings_of(data):
    """Each MMAP2 as its misc and its body from the address to the path."""
    return [
        (misc, body[8 : (body.index(0, 64) + 8) & ~7])
        for _, kind, misc, body in records(data)
        if kind == MMAP2
    ]


def steps_of(trace):
    """The packets that matter, with whole addresses: ("psb", ip), ("mtc",), ("tnt", bytes) or
    (opcode, ip)."""
    at, last_ip, header = 0, 0, None
    while at < len(trace):
        first = trace[at]
        if first == 0x02:
            second, size = trace[at + 1], EXTENDED_SIZES[trace[at + 1]]
            if second == 0x82:
                last_ip, header = 0, ["psb", None]
            elif second == 0x23:
                yield tuple(header)
                header = None
            elif second == 0xA3:
                yield "tnt", trace[at : at + size]
        elif first & 0x1F in (TIP, PGE, PGD, FUP):
            size = 1 + IP_SIZES[first >> 5]
            low = int.from_bytes(trace[at + 1 : at + size], "little")
            last_ip = last_ip >> 8 * (size - 1) << 8 * (size - 1) | low
            if header:
                header[1] = last_ip
            else:
                yield first & 0x1F, last_ip if size > 1 else None
        else:
            size = {0x19: 8, 0x59: 2, 0x99: 2}.get(first, 1)
            if first == 0x59 and not header:
                yield ("mtc",)
            elif first and not first & 1:
                yield "tnt", trace[at : at + 1]
        at += size


def stays_of(trace):
    """The trace's stretches in user code, each from its TIP.PGE to its TIP.PGD."""
    stays, inside = [], False
    for step in steps_of(trace):
        if step[0] == PGE:
            stays.append([])
            inside = True
        if inside:
            stays[-1].append(step)
        inside = inside and step[0] != PGD
    return stays


class Ring:
    """A trace unit and the bytes that it has written."""

    def __init__(self, clock, traces_kernel=False):
        self.clock, self.traces_kernel = clock, traces_kernel
        self.bytes = bytearray()
        self.last_ip = 0

    def address(self, opcode, ip):
        if ip is None:
            self.bytes.append(opcode)
            return
        form = next((f for f in (1, 2) if not (ip ^ self.last_ip) >> 16 * f), 6)
        self.bytes += bytes([form << 5 | opcode]) + struct.pack("<Q", ip)[: IP_SIZES[form]]
        self.last_ip = ip

    def stamp(self):
        crystal = self.clock.now // CRYSTAL_TICKS & 0xFFFF
        self.bytes += b"\x19" + struct.pack("<Q", self.clock.now)[:7]
        self.bytes += struct.pack("<BBHBH", 0x02, 0x73, crystal, 0, 0)

    def psb(self, ip=None):
        self.bytes += PSB
        self.last_ip = 0
        self.stamp()
        if ip:
            self.bytes += b"\x99\x01"
            self.address(FUP, ip)
        self.bytes += b"\x02\x23"

    def switch_on(self):
        (self.stamp if self.bytes else self.psb)()
        self.bytes += b"\x99\x01"
        if self.traces_kernel:
            self.address(PGE, KERNEL)

    def switch_off(self):
        if self.traces_kernel:
            self.address(PGD, None)

    def play(self, stay):
        for kind, *value in stay:
            if kind == "mtc":
                self.clock.tick()
            elif kind == "tnt":
                self.bytes += value[0]
            elif kind == "psb":
                self.psb(value[0])
            elif self.traces_kernel and kind in (PGE, PGD):
                self.address(TIP, value[0] if kind == PGE else KERNEL + 0x1234)
                self.bytes += b"\xaa\x06" if kind == PGD else b""
            else:
                self.address(kind, value[0])


class Clock:
    def __init__(self):
        self.now = START
        self.listeners = []

    def tick(self, count=1):
        for _ in range(count):
            self.now += MTC_TICKS
            for ring in self.listeners:
                ring.bytes += bytes([0x59, self.now // MTC_TICKS & 0xFF])


def record(kind, body, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


@dataclass
class PerfFile:
    traces_kernel: bool = False
    snapshot: bool = False
    per_cpu: bool = False
    sample_type: int = SAMPLE_TYPE
    address_filter: bytes = b""
    sideband: list = field(default_factory=list)
    chunks: list = field(default_factory=list)

    def tell(self, kind, body, task, time, cpu=0, misc=0):
        self.sideband.append(record(kind, body + struct.pack("<iiQQQ", *task, time, cpu, 1), misc))

    def start(self, task, name, mappings, time=0, cpu=0):
        """What perf knows of a running program, or with a time, its exec."""
        ids = struct.pack("<ii", *task)
        self.tell(COMM, ids + name.encode().ljust(16, b"\0"), task, time, cpu, bool(time) << 13)
        for misc, body in mappings:
            self.tell(MMAP2, ids + body, task, time, cpu, misc)

    def fork(self, child, parent, time):
        body = struct.pack("<iiiiQ", child[0], parent[0], child[1], parent[1], time)
        self.tell(FORK, body, parent, time)

    def add_chunk(self, trace, offset, tid, cpu=NO_CPU):
        padded = bytes(trace) + bytes(-len(trace) % 8)
        index = tid % 100 if cpu == NO_CPU else cpu
        head = struct.pack("<QQQIiII", len(padded), offset, START, index, tid, cpu, 0)
        self.chunks.append(record(AUXTRACE, head) + padded)

    def add_trace(self, trace, tid, cpu=NO_CPU, chunk=9001):
        for at in range(0, len(trace), chunk):
            self.add_chunk(trace[at : at + chunk], at, tid, cpu)

    def attr(self):
        flags = 1 << 18 | self.per_cpu << 26 | (not self.traces_kernel) << 5
        config = 0x2601 | MTC_PERIOD << 14
        return struct.pack("<IIQQQQQ", 8, 112, config, 1, self.sample_type, 0, flags).ljust(112, b"\0")

    def data(self):
        clock = (8, 0, 1, 0, 1)
        modes = (0x400, 0x800, 2 * self.per_cpu, self.snapshot, self.per_cpu)
        timing = (0x200, 0x3C000, 2 * CRYSTAL_TICKS, 2, 0x2, 10)
        text = self.address_filter
        figures = struct.pack("<18Q", 1, *clock, *modes, *timing, len(text))
        info = record(AUXTRACE_INFO, figures + (text and text + bytes(8 - len(text) % 8)))
        # perf empties one CPU's ring after the other, so its records are not in time order.
        by_cpu = sorted(self.sideband, key=lambda each: each[-16:-8])
        return b"".join([info, *self.chunks, *by_cpu])

    def as_file(self):
        data = self.data()
        header = struct.pack("<8s12Q", b"PERFILE2", 104, 128, 112, 128, 240, len(data), *[0] * 6)
        return header + struct.pack("<Q", 1) + self.attr() + struct.pack("<QQ", 104, 8) + data

    def as_pipe(self):
        attr = record(ATTR, self.attr() + struct.pack("<Q", 1))
        return struct.pack("<8sQ", b"PERFILE2", 16) + attr + self.data()


class Machine:
    """Runs tasks' stays on CPUs, and records that per thread, per CPU for those tasks, or for
    whole CPUs. The times are the same in every mode."""

    def __init__(self, mode, traces_kernel=False):
        self.mode, self.clock = mode, Clock()
        self.file = PerfFile(traces_kernel, per_cpu=mode != "thread")
        self.rings = {}

    def ring(self, key):
        return self.rings.setdefault(key, Ring(self.clock, self.file.traces_kernel))

    def switch(self, task, cpu, out):
        misc, now = out << 13, self.clock.now + 1
        if self.mode == "wide":
            idle, ids = (0, 0), struct.pack("<ii", *task)
            halves = [(task, bytes(8), misc), (idle, ids, misc ^ 1 << 13)]
            for who, other, flag in halves if out else reversed(halves):
                self.file.tell(SWITCH_CPU_WIDE, other, who, now, cpu, flag)
        else:
            self.file.tell(SWITCH, b"", task, now, cpu, misc)

    def run(self, task, cpu, stays):
        ring = self.ring(task[1] if self.mode == "thread" else cpu)
        if ring not in self.clock.listeners:
            ring.switch_on()
            self.clock.listeners.append(ring)
        self.switch(task, cpu, out=False)
        for stay in stays:
            self.clock.tick(2)
            ring.play(stay)
        self.clock.tick(2)
        self.switch(task, cpu, out=True)
        if self.mode != "wide":
            ring.switch_off()
            self.clock.listeners.remove(ring)
        self.clock.tick(2)

    def finish(self, chunk=9001):
        for key, ring in self.rings.items():
            self.file.add_trace(
                ring.bytes, *((key,) if self.mode == "thread" else (-1, key)), chunk=chunk
            )
        return self.file
