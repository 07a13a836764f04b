"""Runs `ptagent decode`, and records programs on the device model for it."""

import json
import subprocess
from dataclasses import dataclass

from harness import PATIENCE, PROGRAMS, PTAGENT, PTMODEL, environment

RECORDED = PROGRAMS / "recorded"
CALLS_PER_ROUND = {"work": 1, "descend": 5, "leaf": 200}


def run(*command, **options):
    options.setdefault("env", environment())
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, timeout=PATIENCE, check=False, **options)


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


def decode(*arguments, **options):
    done = run(PTAGENT, "decode", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return Decoded(done.stdout, done.stderr.decode())


def refusal(*arguments, status=1, **options):
    """The message of a run that must fail."""
    done = run(PTAGENT, "decode", *arguments, **options)
    assert (done.returncode, done.stdout) == (status, b""), done.stderr
    return done.stderr.decode()


def record(path, *arguments, program=RECORDED, model=()):
    """Returns the true instruction, call and return counts, and what the program printed."""
    totals = path.with_suffix(".totals")
    done = run(PTMODEL, "--record", path, "--totals", totals, *model, program, *arguments)
    assert done.returncode == 0, done.stderr
    true = json.loads(totals.read_text())
    return (
        true["instructions"],
        true["call_instructions"],
        true["return_instructions"],
    ), done.stdout


def perf_script(perf, path, *arguments):
    done = run(perf, "script", "-f", "-i", path, *arguments, env={"HOME": str(path.parent)})
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().splitlines()
