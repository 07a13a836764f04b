"""The host's output, status, signals and descriptors are the same with and without the agent."""

import concurrent.futures
import contextlib
import os
import re
import socket
import struct
import subprocess

import pytest
from harness import LONG, Host, environment, tool, wait_for
from host_cases import ask_everything, every_source, logged, same

PLAIN_CASES = """
    forks_a_thousand_times forks_while_the_agent_loads forks_in_a_constructor
    works_in_a_forked_child forks_from_a_thread becomes_a_daemon clones_by_system_call
    spawns execs execs_in_every_way execs_in_a_signal_handler fails_to_exec_while_the_agent_starts
    runs_a_child_on_the_same_port runs_behind_a_wrapper_script frees_its_environment
    ends_main_first ends_at_any_moment
    closes_and_reuses_descriptors closes_a_pipe_after_fork holds_a_lock
    reads_its_signals waits blocks_everything_and_waits claims_every_signal
    resets_the_hidden_signal gets_a_stray_signal runs_coroutines runs_on_a_tiny_stack
    has_a_tiny_signal_stack works_on_a_signal_stack
""".split()


@every_source
@pytest.mark.parametrize("case", PLAIN_CASES)
def test_nothing_changes_for_a_host_that(same, case, source):
    same(case, source)


@every_source
def test_a_large_process_can_fork_while_sampled(same, source):
    same("forks_when_large", source, env={"CASE_PERCENT": "2400"} if LONG else None)


@every_source
def test_main_may_leave_before_the_agent_has_started(same, source):
    assert "buffered output" in same("ends_main_first at_once", source)


@every_source
def test_exit_does_not_wait_for_a_stalled_client(same, source):
    def stall(run):
        run.connect(b"GET /debug/pprof/profile?seconds=300 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        run.connect(b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n").recv(1)
        run.connect(b"GET /metr")

    same("exits_under_a_stalled_client", source, {"stall": stall}, status=42)


@every_source
def test_closed_standard_descriptors_stay_the_hosts(same, source):
    same("starts_without_standard_descriptors", source, status=5)


@every_source
def test_a_host_runs_on_when_its_port_is_taken(same, source):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        options = {"port": stranger.getsockname()[1], "complaint": "ptagent: .*already in use.*\n"}
        same("waits_for_the_log", source, logged("stepping aside"), **options)


@every_source
def test_a_complaint_never_lands_in_a_file_that_took_stderrs_place(same, source):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        same("reuses_stderr", source, logged("stepping aside"), port=port, complaint=".*\n?")


@every_source
def test_threads_and_idle_clients_take_none_of_the_hosts_descriptors(same, source):
    def crowd(run):
        threads = 102 if source == "intel_pt" else 2001

        def counted():
            run.host.get("/status")
            metrics = run.host.metrics()
            return sum(n for name, n in metrics.items() if name.startswith("ptagent_threads{"))

        wait_for(lambda: counted() == threads, "every thread to count as sampled or unsampled")
        for _ in range(100):
            run.connect()

    assert "opened 61" in same("has_many_threads_and_few_descriptors", source, {"crowd": crowd})


@every_source
def test_a_client_that_hangs_up_raises_no_sigpipe(same, source):
    def hang_up(run):
        for linger in [0, 1] * 10:
            client = run.connect(b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", linger, 0))
            client.close()
        run.host.get("/trace")

    same("is_hung_up_on", source, {"hang_up": hang_up})


@every_source
def test_a_thread_that_blocks_even_the_timers_signal_is_sampled_or_reported(same, source):
    def check(run):
        if source == "timer":
            wait_for(lambda: "blocks" in run.reasons().get("timer", ""), "the reason")
        else:
            wait_for(lambda: run.has_seen("block_by_system_call"), "its samples")

    same("blocks_the_hidden_signal", source, {"blocked": check})


@every_source
def test_running_out_of_memory_is_survived_and_counted(same, source):
    if source == "intel_pt" and not LONG:
        pytest.skip("takes long on the model; set PTAGENT_LONG_TESTS=1")

    def exhaust(run):
        def has_run_out():
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                list(pool.map(ask_everything, [run] * 8))
            with contextlib.suppress(OSError, AssertionError):
                status = run.host.json("/status")
                assert status["cost"]["heap_bytes"] <= 8 << 20
                return status["losses"]["failed_allocations"]

        wait_for(has_run_out, "a failed allocation")

    same("has_ever_new_stacks", source, {"exhaust": exhaust}, memory="8M", cpu_budget="100%")


@every_source
def test_attaching_and_detaching_leaves_nothing_behind(public, source):
    command = [public / "host_cases", "attaches_itself", public / "libptagent.so"]
    model = ["--no-agent"] if source == "intel_pt" else None
    cycles = {"CASE_PERCENT": "5" if model else "5000" if LONG else "100"}
    with contextlib.closing(Host(command, None, model, cycles, source=source)) as host:
        status, output, errors = host.finish()
    assert (status, errors) == (0, "") and "descriptors: 0 1 2\n" in output
    gained = re.match(r"pages gained: (\S+) mapped, (\S+) resident", output).groups()
    assert model or max(map(int, gained)) <= 16  # Valgrind's own memory grows


def test_a_wrong_setting_costs_one_line_and_no_sigpipe(start, public):
    status, output, errors = start(["echo", "hello"], rate="fast").finish()
    assert (status, output) == (0, "hello\n") and re.fullmatch("ptagent: .*RATE.*\n", errors)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as broken:
        env = environment(public / "libptagent.so", rate="fast")
        assert subprocess.run(["true"], env=env, stderr=broken).returncode == 0


def test_a_child_survives_where_memory_files_are_too_large(start, public):
    script = "import os; input(); os.fork() or (print('forked', flush=True), input(), os._exit(0)); print(os.wait()[1])"
    command = [tool("prlimit"), "--fsize=4096", "/usr/bin/python3", "-Wignore", "-c", script]
    host = start(command).ready()
    host.tell("")
    assert host.hear() == "forked"
    wait_for(lambda: len(host.json("/status")["processes"]) == 2, "the child's agent")
    host.tell("")
    assert host.finish() == (0, "0\n", "")
