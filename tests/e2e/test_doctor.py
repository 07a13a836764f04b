"""`ptagent doctor`."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from attaching import launch, needs_ptrace, ptagent  # noqa: F401
from families import own_network  # noqa: F401
from harness import BUILD, NOBODY, PROGRAMS, PTMODEL, attempt, needs_model, needs_root, tool, wait_for

HAS_PT = os.path.exists("/sys/bus/event_source/devices/intel_pt")


def finding(result, subject):
    """The mark and the text, with its further lines, of the last finding on a subject."""
    pattern = rf"^  (\w+) +{subject} +(.*(?:\n(?:  \w+)? {{15,}}.*)*)"
    return re.findall(pattern, result.stdout, re.M)[-1]


def look_at(pid, **options):
    return ptagent("doctor", "--pid", pid, "--no-self-test", **options)


def test_each_source_is_tested_or_explained():
    result = ptagent("doctor", env={"PTAGENT_THREADS": "none-of-them"})
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert finding(result, "timer")[0] == "ok"
    for source in ("intel_pt", "perf", "timer"):
        mark, text = finding(result, source)
        assert ("slowdown" if mark == "ok" else "remedy:") in text
    assert HAS_PT or "not available" in finding(result, "intel_pt")[1]


@pytest.mark.skipif(HAS_PT, reason="this machine has Intel PT")
def test_source_asked_for_by_name_must_be_available():
    result = ptagent("doctor", "--source", "intel_pt")
    assert result.returncode == 1 and finding(result, "intel_pt")[0] == "FAIL"


def test_stripped_command_passes_as_a_normal_user(public):
    folder = public / f"stripped-{os.getpid()}"
    folder.mkdir()
    for path in [BUILD / "ptagent", *BUILD.glob("libptagent*.so")]:
        subprocess.run([tool("strip"), "-o", folder / path.name, path], check=True)
    user = NOBODY if os.geteuid() == 0 else None
    result = ptagent("doctor", "--source", "timer", program=folder / "ptagent", user=user)
    assert result.returncode == 0, result.stdout


def test_broken_installation_fails(tmp_path):
    for name in ("ptagent", "libptagent.so"):
        shutil.copy(BUILD / name, tmp_path)
    result = ptagent("doctor", "--source", "timer", program=tmp_path / "ptagent")
    assert result.returncode == 1 and "libptagent-core.so" in finding(result, "files")[1]


@pytest.mark.parametrize(
    "before, folder, said",
    [
        (["prlimit", "--as=300000000"], "plain", "ulimit -v"),
        (["env"], "with space", "LD_PRELOAD"),
        pytest.param(["unshare", "--net"], "plain", "loopback", marks=needs_root),
    ],
)
def test_an_agent_that_cannot_answer_fails_with_the_reason(tmp_path, before, folder, said):
    (tmp_path / folder).mkdir()
    for path in [BUILD / "ptagent", *BUILD.glob("libptagent*.so")]:
        shutil.copy(path, tmp_path / folder)
    before = [tool(before[0]), *before[1:]]
    if attempt(*before, "true").returncode != 0:
        pytest.skip(f"{before[0]} is not permitted")
    result = ptagent("doctor", "--source", "timer", program=tmp_path / folder / "ptagent", before=before)
    mark, text = finding(result, "timer")
    assert (result.returncode, mark) == (1, "FAIL") and said in text


def test_a_large_buffer_is_tested_with_its_memory():
    result = ptagent("doctor", "--source", "timer", "--buffer", "16M", "--memory", "256M")
    assert result.returncode == 0, result.stdout + result.stderr


@needs_model
def test_model_passes_and_is_never_called_hardware():
    any_port = {"PTAGENT_LISTEN": "0"}  # for the agent that the model puts in the command itself
    result = ptagent("doctor", "--source", "intel_pt", before=[PTMODEL], env=any_port)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.match(r"all \d+ calls in order.*on a model", finding(result, "intel_pt")[1])
    assert "hardware" not in result.stdout and "%" not in result.stdout


def test_low_limits_of_a_process_come_with_the_setting_to_change(launch, public):
    user = NOBODY if os.geteuid() == 0 else None
    limits = [tool("prlimit"), "--nofile=100", "--memlock=65536"]
    result = look_at(launch("read", before=limits, program=public / "attach_target", user=user).pid)
    assert re.match(r"64 KiB(.|\n)*LimitMEMLOCK", finding(result, "locked memory")[1])
    assert re.match(r"100,(.|\n)*LimitNOFILE", finding(result, "open files")[1])


@needs_ptrace
def test_process_passes_until_it_is_stopped(launch):
    target = launch("read")
    result = look_at(target.pid)
    assert result.returncode == 0 and finding(result, "libc")[1].startswith("glibc 2.")
    os.kill(target.pid, signal.SIGSTOP)
    wait_for(lambda: target.status("State") == "T", "the stop")
    result = look_at(target.pid)
    assert result.returncode == 1 and "kill -CONT" in finding(result, "ptrace")[1]


@needs_ptrace
def test_killing_filter_and_static_program_fail(launch):
    result = look_at(launch("seccomp", "kill-socket").pid)
    assert result.returncode == 1 and finding(result, "seccomp")[0] == "FAIL"
    assert finding(result, "no_new_privs")[1].startswith("set")
    result = look_at(launch("read", program=PROGRAMS / "attach_target_static").pid)
    assert result.returncode == 1 and "static" in finding(result, "program")[1]


@needs_root
def test_another_users_process_fails_with_the_remedy(launch, public, own_network):
    result = look_at(launch("read").pid, program=public / "ptagent", user=NOBODY)
    assert result.returncode == 1 and "sudo" in finding(result, "ptrace")[1]


def test_running_agent_is_shown(start):
    host = start([PROGRAMS / "attach_target", "read"]).ready()
    result = look_at(host.pid)
    assert result.returncode == 0 and host.url in finding(result, "agent")[1]


@pytest.mark.parametrize("words", [["--pid", "self"], ["1234"], ["--source", "lbr"]])
def test_wrong_usage(words):
    result = ptagent("doctor", *words)
    assert (result.returncode, result.stdout) == (2, "") and "; " in result.stderr
