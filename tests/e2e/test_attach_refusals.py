"""Each refusal names its cause and remedy, and leaves the target as it was."""

import os
import shutil
import signal
import subprocess

import pytest
from attaching import IS_FILTERED, TARGET, UNHARMED, launch, needs_ptrace, ptagent  # noqa: F401
from families import own_network, stop  # noqa: F401
from harness import BUILD, NOBODY, PROGRAMS, needs_root, tool, wait_for

pytestmark = needs_ptrace
GETPID = "39"


def assert_refused(target, cause, remedy, *flags, **options):
    before = target.maps(), target.threads(), target.descriptors()
    result = ptagent("attach", target.pid, "--listen", "127.0.0.1:0", *flags, **options)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert cause in result.stderr and remedy in result.stderr
    assert (target.maps(), target.threads(), target.descriptors()) == before


def needs_readable_filters():
    if IS_FILTERED or os.geteuid() != 0:
        pytest.skip("reading seccomp filters takes root outside any filter")


@pytest.mark.parametrize(
    "words",
    [[], ["nginx"], ["0"], ["12", "13"], ["12x"], ["99999999999"]]
    + [["1", "--duration", "soon"], ["1", "--rate", "fast"], ["1", "--nothing"]]
    + [["1", "--duration", "1s", "--source", "timer", "-o", "/tmp/perf.data"]]
    + [["1", "--duration", "1s", "-o", path] for path in ("/no/such/folder/trace.json", "/tmp")],
)
def test_wrong_usage(words):
    # Unused, so that a fault in the checks can't reach a real process.
    words = [str(1 << 23) if word in ("1", "12", "13") else word for word in words]
    result = ptagent("attach", *words)
    assert (result.returncode, result.stdout) == (2, "") and result.stderr


@pytest.mark.parametrize("verb", ["attach", "detach"])
def test_no_such_process(verb):
    result = ptagent(verb, f" {1 << 23}\r\n")
    assert result.returncode == 1 and "no such process" in result.stderr


def test_ended_process(launch):
    target = launch("read")
    os.kill(target.pid, signal.SIGKILL)
    wait_for(lambda: target.status("State") == "Z", "its end")
    assert "has ended" in ptagent("attach", target.pid).stderr


def test_detach_without_an_agent(launch):
    result = ptagent("detach", launch("read").pid)
    assert result.returncode == 1 and "no agent is running" in result.stderr


@needs_root
def test_another_users_process(launch, public, own_network):
    target = launch("read")
    assert_refused(target, "no permission", "sudo", program=public / "ptagent", user=NOBODY)


@pytest.mark.parametrize("has_agent", [False, True])
def test_stopped_process(launch, has_agent):
    target = launch("read")
    if has_agent:
        target.attach()
    stop(target.pid)
    assert_refused(target, "is stopped", f"kill -CONT {target.pid}")
    assert target.status("State") == "T"


def test_traced_process(launch):
    target = launch("read")
    with subprocess.Popen([tool("strace"), "-qo", "/dev/null", "-p", str(target.pid)]) as tracer:
        try:
            wait_for(lambda: target.status("TracerPid") != "0", "strace")
            assert_refused(target, f"already traced by process {tracer.pid} (strace)", "debugger")
        finally:
            tracer.terminate()


def test_static_program(launch):
    target = launch("read", program=PROGRAMS / "attach_target_static")
    assert_refused(target, "static", "")


def test_32_bit_program(launch):
    try:
        target = launch(command=[PROGRAMS / "attach_target_32"])
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    target.await_sleep()
    assert_refused(target, "-bit", "x86-64")


def test_musl_program(launch, tmp_path):
    (tmp_path / "idle.c").write_text("int pause(void); int main(void) { return pause(); }")
    subprocess.run([tool("musl-gcc"), "idle.c", "-o", "idle"], cwd=tmp_path, check=True)
    target = launch(command=[tmp_path / "idle"])
    target.await_sleep()
    assert_refused(target, "musl", "")


def test_glibc_older_than_the_agent_needs(launch, tmp_path):
    for name in ("ptagent", "libptagent-core.so"):
        shutil.copy(BUILD / name, tmp_path)
    stub = (BUILD / "libptagent.so").read_bytes()
    (tmp_path / "libptagent.so").write_bytes(stub.replace(b"GLIBC_2.34", b"GLIBC_2.99"))
    assert_refused(launch("read"), "too old", "built on", program=tmp_path / "ptagent")


def test_filter_that_would_kill(launch):
    target = launch("seccomp", "kill-socket")
    assert_refused(target, "seccomp filter", "return")
    assert target.echoes() and target.last_words() == UNHARMED


@needs_root
def test_unreadable_filter_is_refused_until_trusted(launch, public):
    target = launch("seccomp", "deny-perf", program=public / "attach_target", user=NOBODY)
    as_user = {"program": public / "ptagent", "user": NOBODY}
    assert_refused(target, "might kill it", "--trust-seccomp", **as_user)
    target.attach("--trust-seccomp", **as_user)
    assert target.json("/status")["source"] == "timer"
    target.detach(**as_user)
    assert target.last_words() == UNHARMED


@pytest.mark.parametrize("action", ["kill-perf", "deny-perf"])
def test_filter_against_perf_events_only_changes_the_source(launch, action):
    needs_readable_filters()
    target = launch("seccomp", action)
    target.attach()
    assert target.json("/status")["source"] == "timer"
    target.detach()
    assert target.last_words() == UNHARMED


@pytest.mark.parametrize(
    ("mode", "place"),
    [("handler", "in a signal handler"), ("coroutine", "coroutine"), ("coroutine local", "coroutine")]
    + [("deep", "small stack"), ("write", "cut short"), ("batch", "cut short")],
)
def test_process_that_reaches_no_safe_point(launch, mode, place):
    target = launch(*mode.split(), before=["nice"])
    if place == "cut short":
        target.await_sleep()
    assert_refused(target, place, "ptagent run")
    assert target.last_words() == UNHARMED


def test_thread_that_is_changing_its_user_is_not_borrowed(launch):
    target = launch("seteuid")
    wait_for(lambda: target.proc("syscall").read_text().split()[0] == GETPID, "the stall")
    assert_refused(target, "changing its user", "try again", "--trust-seccomp")
    assert target.last_words() == UNHARMED


def test_reading_a_filter_cuts_no_transfer_short(launch):
    needs_readable_filters()
    target = launch("write", before=[TARGET, "confine", "deny-perf"])
    assert target.hear() == "ready"
    target.await_sleep()
    assert_refused(target, "cut short", "ptagent run")
    assert target.last_words() == UNHARMED
