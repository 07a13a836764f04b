"""The device model itself, judged by libipt and perf script."""

import collections
import json
import os
import struct
import subprocess

import pytest
from decoding import perf_script
from harness import PATIENCE, PROGRAMS, PTMODEL, attempt, needs_model, run

pytestmark = needs_model

PROFILES = ["sapphire-rapids", "skylake-x", "alder-lake", "broadwell", "granite-rapids"]
CALL, RETURN, TOTALS = 1, 2, 9


@pytest.mark.parametrize(
    "checks, options",
    [
        *[("stream_*", ["--profile", profile]) for profile in PROFILES],
        ("stream_*", ["--quirks", "all", "--high-tsc"]),
        ("overflows_*", ["--overflow-every", "2K"]),
        ("filter_*", []),
        ("device_*", []),
        ("ring_*", []),
        ("ring_*", ["--profile", "broadwell"]),
        ("tail_*", []),
        ("early_stops_*", ["--early-stops"]),
        ("deadlock_*", ["--kernel", "6.18.1"]),
        ("clock_*", []),
        ("clock_*", ["--high-tsc"]),
        ("broadwell_*", ["--profile", "broadwell"]),
        ("limits_*", ["--unprivileged", "--locked-memory", "1M"]),
        ("multiplexing_*", ["--counters-taken", "7"]),
        ("hybrid_*", ["--profile", "alder-lake"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_a_client_of_perf_event_open_sees_the_kernels_behaviour(checks, options, tmp_path):
    truth = tmp_path / "truth"
    if checks.startswith(("stream", "overflows", "filter")):
        options = [*options, "--truth", truth, "--truth-traced"]
    if "--locked-memory" not in options:
        options = [*options, "--locked-memory", "64M"]
    client = [PROGRAMS / "model_client", checks]
    env = os.environ | {"TRUTH": str(truth)}
    result = attempt(PTMODEL, "--no-agent", *options, *client, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ptmodel:" not in result.stderr


def test_a_kernel_that_would_deadlock_ends_the_run():
    posing = [PTMODEL, "--no-agent", "--kernel", "6.16.3"]
    assert run(*posing, "uname", "-r") == "6.16.3\n"
    result = attempt(*posing, PROGRAMS / "model_client", "deadlock_*")
    assert result.returncode == 1 and "can deadlock" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        ["--timing", "mtc"],
        ["--timing", "cyc", "--profile", "skylake-x"],
        ["--timing", "none"],
        ["--profile", "alder-lake"],
        ["--profile", "broadwell"],
        ["--profile", "granite-rapids", "--high-tsc"],
    ],
    ids=" ".join,
)
def test_perf_script_decodes_a_recording_to_the_truth(options, tmp_path):
    data, truth, totals = (tmp_path / name for name in ("perf.data", "truth", "totals"))
    outputs = ["--record", data, "--truth", truth, "--totals", totals]
    run(PTMODEL, *outputs, *options, PROGRAMS / "model_workload")
    assert perf_script(data, "--itrace=e") == []

    true_steps = collections.defaultdict(list)
    instructions = 0
    for _, source, _, _, tid, kind in struct.iter_unpack("<QQQQII", truth.read_bytes()):
        if kind in (CALL, RETURN):
            true_steps[tid].append(("call" if kind == CALL else "return", source))
        instructions += source if kind == TOTALS else 0
    steps = collections.defaultdict(list)
    for line in perf_script(data, "--itrace=cr", "-F", "tid,flags,ip"):
        tid, kind, *_, source = line.replace("=>", "").split()[:3]
        if kind in ("call", "return"):
            steps[int(tid)].append((kind, int(source, 16)))
    assert len(true_steps) == 3
    assert steps == true_steps

    assert json.loads(totals.read_text())["instructions"] == instructions
    # perf reports each thread's every tenth instruction.
    tenths = len(perf_script(data, "--itrace=i10i", "-F", "tid"))
    assert 0 <= instructions // 10 - tenths <= len(true_steps)


def test_max_bytes_ends_an_endless_program(tmp_path):
    data = tmp_path / "perf.data"
    endless = ["sh", "-c", "while :; do :; done"]
    run(PTMODEL, "--record", data, "--max-bytes", "256 KiB", *endless)
    assert 256 << 10 <= data.stat().st_size < 300 << 10
    assert perf_script(data, "--itrace=e") == []


def test_the_program_keeps_its_pid_name_and_status_across_exec():
    script = 'read name </proc/$$/comm; echo $$ $name; cat "$0"; exec sh -c "exit 7"'
    caps = "/sys/bus/event_source/devices/intel_pt/caps/psb_periods"
    command = [PTMODEL, "--no-agent", "sh", "-c", script, caps]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.communicate(timeout=PATIENCE)[0] == f"{process.pid} sh\n3f\n"
    assert process.returncode == 7


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--profile", "zen", "true"], "sapphire-rapids"),
        (["--locked-memory", "lots", "true"], "512K"),
        (["--max-bytes", "1M", "true"], "need --record"),
        (["--record", "/nonexistent/perf.data", "true"], "cannot write"),
        (["--no-agent", "/nonexistent/program"], "No such file"),
        ([], "name a program"),
    ],
)
def test_a_mistake_is_explained(arguments, message):
    result = attempt(PTMODEL, *arguments)
    assert result.returncode != 0
    assert message in result.stderr
