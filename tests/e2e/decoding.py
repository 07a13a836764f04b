"""Runs `ptagent decode`, and records programs on the device model for it."""

import json
import os
import pty
import subprocess
from dataclasses import dataclass
from types import SimpleNamespace

import perf_files as pf
from harness import PROGRAMS, PTAGENT, PTMODEL, attempt, environment, run, tool

RECORDED = PROGRAMS / "recorded"
CALLS_PER_ROUND = {"work": 1, "descend": 5, "leaf": 200}


@dataclass
class Decoded:
    output: bytes
    messages: str

    @property
    def json(self):
        return json.loads(self.output)

    @property
    def totals(self):
        return self.json["totals"]

    @property
    def counts(self):
        totals = self.totals
        return totals["instructions"], totals["call_instructions"], totals["return_instructions"]

    @property
    def rows(self):
        return {row["function"]: row for row in self.json["functions"]}

    @property
    def threads(self):
        return {thread["tid"]: thread for thread in self.json["threads"]}

    @property
    def gaps(self):
        return [gap["reason"] for thread in self.json["threads"] for gap in thread["gaps"]]


def attempt_decode(*arguments, **options):
    return attempt(PTAGENT, "decode", *arguments, **{"env": environment(), "text": False} | options)


def decode(*arguments, **options):
    done = attempt_decode(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return Decoded(done.stdout, done.stderr.decode())


def refusal(*arguments, status=1, **options):
    """The message of a run that must fail."""
    done = attempt_decode(*arguments, **options)
    assert (done.returncode, done.stdout) == (status, b""), done.stderr
    return done.stderr.decode()


def record(path, *arguments, program=RECORDED, model=()):
    """Returns the true instruction, call and return counts, and what the program printed."""
    totals = path.with_suffix(".totals")
    outputs = ["--record", path, "--totals", totals]
    printed = run(PTMODEL, *outputs, *model, program, *arguments, env=environment())
    true = json.loads(totals.read_text())
    names = "instructions", "call_instructions", "return_instructions"
    return tuple(true[name] for name in names), printed


def take_apart(path, *arguments, **options):
    """Records a run, for writing it again in other forms."""
    counts, _ = record(path, *arguments, **options)
    data = path.read_bytes()
    stays = pf.stays_of(pf.trace_of(data))
    return SimpleNamespace(path=path, counts=counts, mappings=pf.mappings_of(data), stays=stays)


def perf_script(path, *arguments):
    command = tool("perf"), "script", "-f", "-i", path, *arguments
    return run(*command, env={"HOME": str(path.parent)}).splitlines()


def on_terminal(*arguments, stdout=None, feed=None):
    """What the terminal shows. `feed` writes the command's input."""
    ours, theirs = pty.openpty()
    command = [str(word) for word in (PTAGENT, "decode", *arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout or theirs, stderr=theirs)
    with process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        if feed:
            feed(process.stdin)
        process.stdin.close()
        shown = b""
        try:
            while part := screen.read(65536):
                shown += part
        except OSError:
            pass  # A terminal that nobody holds gives EIO.
    return shown.decode()
