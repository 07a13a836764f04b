"""`ptagent attach` and `detach` as a user runs them."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from attaching import TARGET, UNHARMED, launch, needs_ptrace, ptagent, recording, sampled  # noqa: F401
from families import own_network  # noqa: F401
from harness import PATIENCE, PROGRAMS, free_port, tool, wait_for

pytestmark = needs_ptrace


def functions_in(path):
    threads = json.loads(path.read_text())["threads"]
    return {name for t in threads for s in t["samples"] for name in s.get("stack", [])}


@pytest.mark.parametrize("source", ["auto", "timer"])
def test_every_existing_thread_is_profiled(launch, source):
    target = launch("threads")
    threads = {int(path.name) for path in target.proc("task").iterdir()}
    target.attach("--source", source)
    assert target.is_healthy()
    wait_for(lambda: sampled(target, "tid") >= threads, "samples of every thread")
    target.detach()
    time.sleep(0.05)  # a timer left behind would fire
    assert target.last_words() == UNHARMED


def test_flags_become_settings_and_attaching_again_takes_new_ones(launch):
    target = launch("read")
    for rate in (250, 500):
        target.attach("--rate", rate, "--memory", "32 MiB")
        settings = target.json("/status")["settings"]
        assert (settings["rate"], settings["memory"]) == (rate, 32 << 20)
        target.detach()
        assert not target.is_healthy()


def test_second_attach_only_prints_the_url(launch):
    target = launch("read")
    first = target.attach().stdout
    threads = target.threads()
    assert first == target.url + "\n"
    assert target.attach("--rate", 7).stdout == first
    assert (target.threads(), target.json("/status")["settings"]["rate"]) == (threads, 99)


def test_simultaneous_attaches_start_one_agent(launch):
    target = launch("read")
    with ThreadPoolExecutor() as pool:
        urls = set(pool.map(lambda _: target.attach().stdout, range(4)))
    assert len(urls) == 1
    target.detach()
    wait_for(lambda: target.threads() == 1, "the agent's threads to end")


def test_preloaded_agent_is_found_and_can_be_detached(start):
    host = start([TARGET, "read"]).ready()
    assert ptagent("attach", host.pid).stdout == host.url + "\n"
    assert ptagent("detach", host.pid).returncode == 0
    assert not host.is_healthy()


def test_program_that_has_only_just_started_is_attached(launch):
    for _ in range(5):
        target = launch(command=[TARGET, "read"])
        target.attach()
        assert target.hear() == "ready" and target.echoes()


def test_process_whose_main_thread_has_left_is_attached(launch):
    target = launch("no-main")
    wait_for(lambda: target.status("State") == "Z", "main to leave")
    target.attach()
    wait_for(lambda: sampled(target, "tid"), "samples")
    target.detach()


def test_program_deleted_since_it_started_is_attached(launch, tmp_path):
    (copy := tmp_path / "gone").write_bytes(TARGET.read_bytes())
    copy.chmod(0o755)
    target = launch("malloc", program=copy)
    copy.unlink()
    target.attach()
    wait_for(lambda: sampled(target, "tid"), "named samples")


def test_duration_records_and_leaves(launch, tmp_path):
    target = launch("malloc")
    target.attach("--duration", "1s", "--rate", 999, "-o", tmp_path / "trace.json")
    assert "churn_memory" in functions_in(tmp_path / "trace.json")
    assert not target.is_healthy()
    assert target.last_words() == UNHARMED


def test_duration_leaves_a_running_agent_running_and_follows_the_ending(launch, tmp_path):
    target = launch("malloc")
    target.attach("--rate", 999)
    target.attach("--duration", "1", "-o", tmp_path / "%p.folded")
    assert "main;churn_memory" in (tmp_path / f"{target.pid}.folded").read_text()
    assert target.is_healthy()


@pytest.mark.parametrize("ending", ["ctrl-c", "exit"])
def test_recording_that_ends_early_is_saved(launch, tmp_path, ending):
    target = launch("malloc")
    path = tmp_path / "trace.json"
    with recording(target, "-o", path) as command:
        wait_for(lambda: sampled(target, "tid"), "samples")
        if ending == "ctrl-c":
            command.send_signal(signal.SIGINT)
        else:
            assert target.last_words() == UNHARMED
        assert command.wait(PATIENCE) == 0
    assert "churn_memory" in functions_in(path)
    assert not target.is_healthy()


def test_recording_under_nohup_outlasts_a_hangup(launch):
    target = launch("read")
    with recording(target, before=["nohup"]) as command:
        command.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            command.wait(0.5)
        assert target.is_healthy()


def test_recording_at_an_address_that_is_not_local_takes_the_token(own_network, launch, tmp_path):
    target = launch("malloc")
    (token := tmp_path / "token").write_text("a-token-of-ample-length\n")
    flags = ["--listen", "0.0.0.0:0", "--duration", "0.1s", "-o", tmp_path / "trace.json"]
    result = ptagent("attach", target.pid, *flags, "--scrape-token-file", token)
    assert (result.returncode, result.stdout) == (1, "") and "--token-file" in result.stderr
    result = ptagent("attach", target.pid, *flags, "--token-file", token)
    assert result.returncode == 0, result.stderr
    assert "threads" in json.loads((tmp_path / "trace.json").read_text())
    wait_for(lambda: target.threads() == 1, "the agent's threads to end")


def test_detach_while_the_agent_is_paused_for_a_change_of_rights(launch, public):
    preload = f"{public / 'libptagent.so'} {PROGRAMS / 'libattach_slow_chroot.so'}"
    port = free_port()
    target = launch("chroot", port=port, env={"LD_PRELOAD": preload, "PTAGENT_LISTEN": str(port)}).ready()
    target.tell("")
    assert target.hear() == "/"
    with ThreadPoolExecutor() as pool:
        detaching = pool.submit(target.detach)
        wait_for(lambda: target.threads() > 1 or detaching.done(), "the helper")
        time.sleep(0.2)  # too short a wait only makes the case easier
        target.tell("")
    detaching.result()
    wait_for(lambda: target.threads() == 1, "the agent's threads to end")
    assert target.attach() and target.last_words() == UNHARMED


def test_agent_that_cannot_start_says_why_here_and_not_in_the_target(launch):
    holder, target = launch("read"), launch("read")
    holder.attach()
    result = ptagent("attach", target.pid, "--listen", holder.port)
    assert result.returncode == 1 and str(holder.port) in result.stderr
    target.attach()
    assert target.last_words() == UNHARMED
    assert target.process.stderr.read() == ""


def test_agent_that_has_no_source_says_why_before_it_leaves(launch):
    target = launch("seccomp", "deny-perf")
    result = ptagent("attach", target.pid, "--listen", "127.0.0.1:0", "--source", "perf", "--trust-seccomp")
    assert result.returncode == 1 and "can't record" in result.stderr and "perf" in result.stderr
    wait_for(lambda: target.threads() == 1, "the agent's threads to end")


def test_recording_that_loses_its_agent_says_so(launch, tmp_path):
    target = launch("read")
    with recording(target, "-o", tmp_path / "trace") as command:
        target.detach()
        command.terminate()
        assert command.wait(PATIENCE) == 1 and "or was detached" in command.stderr.read()


def test_redis_under_load_fails_no_request(launch, tmp_path):
    port = free_port()
    server = [tool("redis-server"), "--port", port, "--bind", "127.0.0.1", "--save", ""]
    redis = launch(command=server, cwd=tmp_path)
    if os.geteuid() != 0 and ptagent("doctor", "-p", redis.pid, "--no-self-test").returncode:
        pytest.skip("Yama forbids attaching to other programs")

    def command(*words):
        client = [tool("redis-cli"), "-p", str(port), *words]
        return subprocess.run(client, capture_output=True, text=True, check=False).stdout

    wait_for(lambda: command("ping") == "PONG\n", "redis")
    with open(tmp_path / "replies", "w") as replies:
        client = [tool("redis-cli"), "-p", str(port), "-r", "-1", "incr", "n"]
        with subprocess.Popen(client, stdout=replies) as load:
            try:
                wait_for(lambda: command("exists", "n") == "1\n", "load")
                for _ in range(5):
                    redis.attach()
                    redis.detach()
                assert load.poll() is None
            finally:
                load.kill()
    counts = (tmp_path / "replies").read_text().split("\n")[:-1]
    assert counts and counts == [str(n + 1) for n in range(len(counts))]
