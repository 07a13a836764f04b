"""CPU time that a profiler takes for each sample: over a whole run, and past its start-up.

The program needs a core of its own. Part of the agent's cost is per second, so each sample costs
more when there are fewer than 99 of them in one.
"""

import os
import signal
import subprocess
import time

import workloads
from harness import cpu_seconds, tool
from measure import LIBRARY, QUIET, agent_seconds

START_UP = 4  # seconds
SECONDS = int(os.environ.get("SECONDS_EACH", 16))
SCRIPT_RUNS = 3


def microseconds(early, late):
    """For each sample between two readings of CPU seconds and samples."""
    return 1e6 * (late[0] - early[0]) / (late[1] - early[1])


def agent_cost(program, source):
    """Past the start-up; over the whole run; and samples a second. Counting them is part of the cost."""
    readings = []
    with program(LIBRARY, source=source) as host:
        for pause in (START_UP, SECONDS):
            time.sleep(pause)
            count = host.json("/functions")["totals"]["stack_samples"]
            readings.append((agent_seconds(host.pid), count))
    rate = (readings[1][1] - readings[0][1]) / SECONDS
    return microseconds(*readings), microseconds((0, 0), readings[1]), rate


def record(pid, file, pauses, *options):
    """perf record's CPU seconds after each pause."""
    recorder = subprocess.Popen([tool("perf"), *workloads.PERF_RECORD, *options, "-p", str(pid), "-o", file], **QUIET)
    readings = []
    for pause in pauses:
        time.sleep(pause)
        readings.append(cpu_seconds(recorder.pid))
    recorder.send_signal(signal.SIGINT)
    recorder.wait()
    return readings


def script(file):
    """perf script's CPU seconds, and the samples it printed."""
    with open(f"{file}.text", "w+") as text:
        command = [tool("perf"), "script", "--no-inline", "-i", file]
        seconds = sum(os.wait4(subprocess.Popen(command, stdout=text, stderr=subprocess.DEVNULL).pid, 0)[2][:2])
        text.seek(0)
        return seconds, text.read().count("cpu-clock")


def perf_cost(program, folder):
    """The same for perf. perf script's start-up varies by more than a thousand samples cost, so
    its cost past that comes from a second recording with many more, and the best of a few runs."""
    usual, dense = f"{folder}/usual", f"{folder}/dense"
    with program(None) as host:
        early, late = record(host.pid, usual, (START_UP, SECONDS))
        record(host.pid, dense, (START_UP,), "-F", "2500")
    few, many = map(min, zip(*((script(usual), script(dense)) for _ in range(SCRIPT_RUNS))))
    recording = 1e6 * (late - early) / (few[1] * SECONDS / (START_UP + SECONDS))
    return recording, microseconds(few, many), 1e6 * (late + few[0]) / few[1]


def samples(folder):
    print(f"CPU per sample in microseconds: in the {SECONDS} s after the first {START_UP}; start-up included")
    for program in (workloads.sqlite3, workloads.python3, workloads.redis):
        recording, scripting, whole = perf_cost(program, folder)
        theirs = recording + scripting
        print(f"  {program.__name__:8} perf record + script {theirs:5.1f} = {recording:4.1f} + {scripting:4.1f}; {whole:5.1f}")
        for source in ("perf", "timer"):
            ours, whole, rate = agent_cost(program, source)
            print(f"  {'':8} ptagent {source:12} {ours:5.1f} = {ours / theirs:3.0%} of it;   {whole:5.1f}",
                  f"({rate:.0f} samples a second)", flush=True)
