#!/usr/bin/python3
"""Compares `ptagent decode` with libipt's block decoder and perf script, in CPU time."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

from programs import PROGRAMS, command_of

BUILD = Path(os.environ.get("PTAGENT_BUILD", Path(__file__).resolve().parents[3] / "build"))
COUNTS = ("instructions", "call_instructions", "return_instructions")
HEADINGS = "program|timing|MiB|M instr.|libipt s|perf s|ptagent s|ratio|live s|live ratio"


def timed(*command, output=subprocess.PIPE):
    """The CPU seconds of a whole process, and what it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
    require(done.returncode == 0, f"{command[0]} failed: {done.stderr.decode()}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def record(path, command, timing, size, options):
    """Returns the true counts."""
    totals = path.with_suffix(".json")
    model = ["--record", path, "--totals", totals, "--timing", timing, "--max-bytes", size]
    model += ["--profile", options.profile]
    if options.filter:
        file = options.filter.resolve()
        model += ["--filter", f"filter 0x0/{file.stat().st_size:#x}@{file}"]
    timed(BUILD / "ptmodel", *model, *command, output=subprocess.DEVNULL)
    return json.loads(totals.read_text())


def decode(path, *options):
    return timed(BUILD / "ptagent", "decode", path, "--jobs", "1", *options)


def side(name, path):
    return json.loads(timed(BUILD / "programs/bench_decode", name, path)[1])


def require(condition, complaint):
    if not condition:
        raise SystemExit(complaint)


def check_calls(path, command, timing, options):
    """libipt's instruction decoder is too slow to compare every call of a large trace."""
    record(path, command, timing, options.check_size, options)
    for form in ("functions", "json"):
        fast = decode(path, "--format", form)[1]
        libipt = decode(path, "--format", form, "--decoder", "libipt")[1]
        require(fast == libipt, f"{command[0]}: the two decoders differ in --format {form}")


def measure(path, command, timing, options):
    true = record(path, command, timing, options.size, options)
    libipt = min((side("libipt", path) for _ in range(options.repeat)), key=lambda s: s["seconds"])
    if options.filter:  # The model also counts the code outside it.
        true |= {count: libipt[count] for count in COUNTS}
    ours, output = min(decode(path, "--format", "functions") for _ in range(options.repeat))
    live = min(side("live", path)["seconds"] for _ in range(options.repeat))
    for name, totals in (("libipt", libipt), ("ptagent", json.loads(output)["totals"])):
        same = all(totals[count] == true[count] for count in COUNTS)
        require(same and not totals["decode_errors"], f"{name} counts {totals}, not {true}")
    perf = "-"
    if options.perf:
        script = ("perf", "script", "-f", "-i", path, "--itrace=cr")
        perf = f"{timed(*script, output=subprocess.DEVNULL)[0]:.2f}"
    ratio, live_ratio = libipt["seconds"] / ours, libipt["seconds"] / live
    cells = [true["trace_bytes"] >> 20, true["instructions"] // 10**6, f"{libipt['seconds']:.2f}"]
    return ratio, [*cells, perf, f"{ours:.3f}", f"{ratio:.1f}", f"{live:.3f}", f"{live_ratio:.1f}"]


def show(cells):
    print("|" + "|".join(f"{cell!s:>10} " for cell in cells) + "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--timing", nargs="+", choices=("mtc", "cyc"), default=["mtc", "cyc"])
    parser.add_argument("--profile", default="sapphire-rapids", help="the model's CPU")
    parser.add_argument("--filter", type=Path, metavar="FILE", help="trace only this file's code")
    parser.add_argument("--size", default="128M", help="of each trace (128M)")
    parser.add_argument("--check-size", default="2M", help="of those compared call by call (2M)")
    parser.add_argument("--repeat", type=int, default=2, help="runs, of which the best counts (2)")
    parser.add_argument("--no-perf", dest="perf", action="store_false", help="skip perf script")
    options = parser.parse_args()
    require(not options.perf or shutil.which("perf"), "perf is not installed; add --no-perf")

    ratios = {timing: [] for timing in options.timing}
    show(HEADINGS.split("|"))
    show("---" for _ in HEADINGS.split("|"))
    with tempfile.TemporaryDirectory(prefix="ptagent-bench-") as folder:
        path = Path(folder) / "trace.data"
        for name in options.programs:
            command = command_of(name, Path(folder))
            for timing in options.timing:
                check_calls(path, command, timing, options)
                ratio, cells = measure(path, command, timing, options)
                ratios[timing].append(ratio)
                show([name, timing, *cells])
    ratios["all"] = sum(ratios.values(), [])
    for timing, values in ratios.items():
        print(f"{timing}: geometric mean {geometric_mean(values):.1f}, lowest {min(values):.1f}")
    whose = "libipt's" if options.filter else "the true ones"
    print(f"Counts are {whose}, and calls are identical on the first {options.check_size}.")


if __name__ == "__main__":
    main()
