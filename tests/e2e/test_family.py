"""One address answers for a whole family, whichever of its processes come and go."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from families import (
    EVERY_SAMPLE,
    assert_not_lower,
    await_members,
    await_server,
    clan,
    counters,
    end,
    has_ended,
    make_work,
    members,
    names,
    own_network,
    pieces,
    reaper,
    scrape,
    scraping,
    status,
    stop,
)
from harness import Client, free_port, needs_model, tool, wait_for

TRIO = "fork job=b say=b hold end fork job=c say=c hold end hold"


@pytest.fixture
def trio(clan):
    """A server and two workers, each of which has done a piece of work of its own."""
    host = clan(f"hold {TRIO}").ready()
    os.kill(host.pid, signal.SIGUSR2)
    workers = names(host, 2)
    await_members(host, host.pid, *workers.values())
    await_server(host, host.pid)
    make_work(host, host.pid, *workers.values())
    return host, workers["b"], workers["c"]


def test_every_route_covers_the_family(trio):
    host, b, c = trio
    assert pieces(host) == pieces(host, "seconds=100") == {"a": 1, "b": 1, "c": 1}
    found = {
        (thread["pid"], sample["function"])
        for thread in host.json("/trace")["threads"]
        for sample in thread["samples"]
        if sample["function"].startswith("work_") and "main" in sample["stack"]
    }
    assert found == {(host.pid, "work_a"), (b, "work_b"), (c, "work_c")}
    folded = host.get("/profile?format=folded").decode()
    metrics = host.get("/metrics").decode()
    for function in ("work_a", "work_b", "work_c"):
        assert f";{function}" in folded and f'function="{function}"' in metrics
    assert "pid=" not in metrics and host.metrics()["ptagent_processes"] == 3
    answer = status(host)
    own = [process["totals"]["stack_samples"] for process in answer["processes"]]
    assert answer["totals"]["stack_samples"] == sum(own) and answer["url"] == host.url
    assert len(answer["reasons"]) == len(answer["processes"][0]["reasons"])


def test_pid_narrows_every_route(trio):
    host, b, c = trio
    assert pieces(host, f"pid={b}") == {"b": 1} and pieces(host, f"pid={host.pid}") == {"a": 1}
    assert {thread["pid"] for thread in host.json(f"/trace?pid={c}")["threads"]} == {c}
    assert {thread["pid"] for thread in host.json(f"/trace?tid={b}")["threads"]} == {b}
    assert [process["pid"] for process in host.json(f"/status?pid={c}")["processes"]] == [c]
    assert {thread["pid"] for thread in host.json(f"/stop?pid={b}", "POST")["threads"]} == {b}
    assert {thread["pid"] for thread in host.json(f"/stop?tid={c}", "POST")["threads"]} == {c}
    for path in ("/functions", "/trace", "/status"):
        assert host.request(f"{path}?pid={os.getpid()}")[0] == 404
        assert host.request(f"{path}?pid=x")[0] == 400


def test_a_limit_holds_for_the_whole_family(trio):
    answer = trio[0].json("/trace?limit=5")
    assert answer["truncated"] and sum(len(t["samples"]) for t in answer["threads"]) == 5


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_ended_workers_totals_stay(trio, how):
    host, b, c = trio
    before = counters(host)
    end(b, how)
    await_members(host, host.pid, c)
    assert pieces(host) == pieces(host, "seconds=100") == {"a": 1, "b": 1, "c": 1}
    assert pieces(host, f"pid={b}") == {"b": 1}
    assert ";work_b" in host.get("/profile?format=folded").decode()
    assert_not_lower(before, counters(host))
    assert host.metrics()["ptagent_processes"] == 2


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_survivors_take_over_with_the_counters(trio, how):
    host, b, c = trio
    counters(host)
    with scraping(host):
        end(host.pid, how)
        await_members(host, b, c)
        make_work(host, b, c)
        assert pieces(host) == {"a": 1, "b": 2, "c": 2}
        server = status(host)["server"]
        end(server, how)
        await_members(host, b + c - server)
        assert pieces(host) == {"a": 1, "b": 2, "c": 2}
    metrics = host.metrics()
    assert 0.7 < metrics["ptagent_cpu_seconds_total"] < 0.9
    assert sum(v for k, v in metrics.items() if k.startswith("ptagent_threads{")) == 1


def test_a_server_that_execs_rejoins(clan):
    host = clan("fork job=b say=b hold end hold exec CLAN job=c say=again hold")
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, host.pid)
    counters(host)
    with scraping(host):
        os.kill(host.pid, signal.SIGUSR2)
        names(host, 1)
        await_members(host, host.pid, worker)
        make_work(host, host.pid)
        assert pieces(host) == {"a": 1, "c": 1}


@pytest.fixture
def ahead_of_its_survivor(clan):
    """A server that has called exec and serves again, while its only worker is stopped."""
    host = clan("hold fork say=b hold end hold exec CLAN say=again hold").ready()
    os.kill(host.pid, signal.SIGUSR2)
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, worker, worker)
    before = counters(host)
    stop(worker)
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_server(host, host.pid)
    return host, worker, before


def test_counters_are_withheld_until_a_survivor_brings_them(ahead_of_its_survivor):
    host, worker, before = ahead_of_its_survivor
    assert host.request("/metrics")[0] == host.request("/healthz")[0] == 503
    os.kill(worker, signal.SIGCONT)
    assert_not_lower(before, wait_for(lambda: scrape(host), "the counters"))
    await_members(host, host.pid, worker)
    assert pieces(host) == {"a": 2}


def test_counters_start_again_if_the_survivor_ends(ahead_of_its_survivor):
    host, worker, _ = ahead_of_its_survivor
    end(worker, signal.SIGKILL)
    assert wait_for(lambda: scrape(host), "new counters")["ptagent_cpu_seconds_total"] < 0.3


def test_counters_that_have_started_again_never_jump_back(ahead_of_its_survivor):
    host, worker, _ = ahead_of_its_survivor
    with scraping(host):
        os.kill(worker, signal.SIGCONT)
        await_members(host, host.pid, worker)
    assert counters(host)["ptagent_cpu_seconds_total"] < 0.3


def test_a_child_forked_just_before_an_exec_keeps_the_counters(clan):
    host = clan("hold fork hold end exec CLAN say=again hold").ready()
    make_work(host, host.pid)
    counters(host)
    with scraping(host):
        os.kill(host.pid, signal.SIGUSR2)
        names(host, 1)
        wait_for(lambda: len(members(host)) == 2, "both")


def test_orphans_keep_the_counters_when_the_one_that_serves_execs(clan):
    host = clan("hold times=2 fork say=b hold exec CLAN say=again hold end hold").ready()
    os.kill(host.pid, signal.SIGUSR2)
    workers = [names(host, 1)["b"] for _ in range(2)]
    await_members(host, host.pid, *workers)
    make_work(host, host.pid)
    end(host.pid)
    host.process.wait()
    await_members(host, *workers)
    server = status(host)["server"]
    other = sum(workers) - server
    counters(host)
    with scraping(host):
        stop(other)
        os.kill(server, signal.SIGUSR2)
        names(host, 1)
        await_server(host, server)
        scrape(host)
        os.kill(other, signal.SIGCONT)
        await_members(host, *workers)


def test_nobody_waits_for_relatives_in_another_network(clan, own_network, tmp_path):
    path = tmp_path / "agent.sock"
    host = clan(f"hold fork exec {tool('unshare')} -n CLAN say=child hold end hold", listen=f"unix:{path}")
    wait_for(path.exists, "the parent's agent")
    path.unlink()
    os.kill(host.pid, signal.SIGUSR2)
    curl = [tool("curl"), "-s", "--unix-socket", path, "http://localhost/metrics"]
    first = wait_for(lambda: subprocess.run(curl, capture_output=True).stdout, "the child's agent")
    assert b"\nptagent_processes 1\n" in first


def test_a_daemon_keeps_the_address_and_the_counters(clan, reaper):
    host = clan("hold fork session fork say=daemon hold end end exit").ready()
    make_work(host, host.pid)
    before = counters(host)
    os.kill(host.pid, signal.SIGUSR2)
    daemon = names(host, 1)["daemon"]
    reaper.append(daemon)
    await_members(host, daemon)
    assert_not_lower(before, counters(host))
    end(daemon)
    assert host.finish() == (0, "", "")


def test_what_a_daemon_runs_joins_it(clan, reaper):
    host = clan("fork session fork say=daemon fork exec CLAN say=helper hold end hold end end exit")
    pids = names(host, 2).values()
    for pid in pids:
        reaper.append(pid)
    await_members(host, *pids)


def test_a_wrapper_script_and_its_children_are_one_family(start, public):
    clan = public / "clan"
    host = start(["sh", "-c", f"{clan} say=a hold & ({clan} job=b say=b hold; :) & wait"], **EVERY_SAMPLE)
    pids = names(host, 2).values()
    wait_for(lambda: members(host) > {host.pid, *pids}, "the script and its children")
    make_work(host, *pids)
    assert pieces(host) == {"a": 1, "b": 1}
    for pid in pids:
        end(pid)
    assert host.finish() == (0, "", "")


@pytest.mark.parametrize("pause", ["", "sleep 0.2;"])
def test_the_orphans_of_a_wrapper_stay_together(start, public, pause):
    clan = public / "clan"
    host = start(["sh", "-c", f"{clan} say=a hold & ({pause} exec {clan} say=b hold) &"])
    pids = names(host, 2).values()
    await_members(host, *pids)
    for pid in pids:
        end(pid)
    assert host.finish() == (0, "", "")


def test_the_daemons_of_a_wrapper_stay_together(start, public, reaper):
    daemons = (f"{public}/clan fork session say={name} hold end exit;" for name in "ab")
    host = start(["sh", "-c", "".join(daemons) + ":"])
    pids = names(host, 2).values()
    for pid in pids:
        reaper.append(pid)
    await_members(host, *pids)


def test_the_daemons_of_a_plain_script_are_strangers(start, public):
    program = f"LD_PRELOAD={public}/libptagent.so {public}/clan"
    script = "".join(f"{program} fork say={name} hold end exit;" for name in "ab")
    host = start(["sh", "-c", script + ":"], env={"LD_PRELOAD": ""})
    pids = names(host, 2).values()
    assert "Address already in use" in host.process.stderr.readline()
    assert wait_for(lambda: members(host), "the other") < set(pids)


def test_a_child_with_another_address_has_its_own_family(clan):
    other = Client(free_port())
    host = clan(f"fork exec env PTAGENT_LISTEN={other.port} CLAN say=child hold end hold")
    await_members(other, names(host, 1)["child"])
    await_members(host, host.pid)


def test_two_programs_of_one_shell_are_strangers(start, public, own_network):
    program = f"LD_PRELOAD={public}/libptagent.so {public}/clan"
    script = f"{program} say=a hold & {program} say=b hold & wait"
    host = start(["sh", "-c", script], env={"LD_PRELOAD": ""}, listen=None, port=7426)
    pids = set(names(host, 2).values())

    def listing():
        listed = subprocess.run([public / "ptagent", "ps", "--json"], capture_output=True)
        agents = json.loads(listed.stdout)["agents"]
        return len(agents) == 2 and agents

    agents = wait_for(listing, "both agents")
    assert {agent["pid"] for agent in agents} == pids
    assert host.url in {agent["url"] for agent in agents}
    for agent in agents:
        assert members(Client(int(agent["url"].rpartition(":")[2]))) == {agent["pid"]}


def test_a_taken_address_is_reported_once(clan, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        host = clan(
            "times=3 fork work=a end fork exec CLAN work=b end reap",
            port=stranger.getsockname()[1],
            output=tmp_path / "out.folded",
        )
        code, _, errors = host.finish()
    assert code == 0 and errors.count("\n") == 1
    assert "Address already in use" in errors and "PTAGENT_LISTEN" in errors


def test_a_socket_file_is_replaced_handed_on_and_removed(clan, tmp_path):
    path = tmp_path / "agent.sock"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    host = clan("fork say=worker hold end hold", listen=f"unix:{path}")
    worker = names(host, 1)["worker"]

    def answering():
        curl = [tool("curl"), "-s", "--unix-socket", path, "http://localhost/status"]
        answer = subprocess.run(curl, capture_output=True)
        return answer.returncode == 0 and {p["pid"] for p in json.loads(answer.stdout)["processes"]}

    wait_for(lambda: answering() == {host.pid, worker}, "both")
    end(host.pid, signal.SIGKILL)
    wait_for(lambda: answering() == {worker}, "the worker")
    end(worker)
    assert not list(tmp_path.iterdir())


def test_a_stopped_member_holds_nothing_up(trio):
    host, b, c = trio
    counters(host)
    stop(b)
    wait_for(lambda: status(host)["unresponsive"] == [b], "the member to fall silent")
    assert members(host) == {host.pid, c}
    assert pieces(host) == {"a": 1, "b": 1, "c": 1}
    assert host.json("/trace")["truncated"]
    assert host.request(f"/trace?pid={b}")[0] == 503
    os.kill(b, signal.SIGCONT)
    await_members(host, host.pid, b, c)


def test_members_run_and_end_while_their_server_is_stopped(clan, tmp_path):
    script = "hold fork say=b hold fork exec CLAN work=c say=c end reap work=b end hold"
    # With an output file, exit waits for the agent however busy the machine is.
    host = clan(script, output=tmp_path / "%p.folded").ready()
    os.kill(host.pid, signal.SIGUSR2)
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    await_server(host, host.pid)
    stop(host.pid)
    os.kill(worker, signal.SIGUSR2)
    names(host, 1)
    wait_for(lambda: has_ended(worker), "the worker to end")
    os.kill(host.pid, signal.SIGCONT)
    await_members(host, host.pid)
    assert pieces(host)["b"] == 1


def test_stop_holds_for_workers_that_start_later(clan):
    host = clan("hold fork say=late hold end hold").ready()
    host.get("/stop", "POST")
    os.kill(host.pid, signal.SIGUSR2)
    await_members(host, host.pid, names(host, 1)["late"])
    threads = [thread for process in status(host)["processes"] for thread in process["threads"]]
    assert len(threads) == 2 and not any(thread["selected"] for thread in threads)


def switches(pid):
    for task in Path(f"/proc/{pid}/task").iterdir():
        if (task / "comm").read_text() == "ptagent-family\n":
            return [line for line in (task / "status").read_text().splitlines() if "ctxt" in line]


def test_a_hundred_members(clan):
    host = clan("times=100 fork hold end hold")
    wait_for(lambda: scrape(host).get("ptagent_processes") == 101, "all")
    pids = wait_for(lambda: len(found := members(host)) == 101 and found, "all to answer")
    busy = sorted(pids)[50]
    make_work(host, busy)
    assert pieces(host) == {"a": 1}
    assert busy in {thread["pid"] for thread in host.json("/trace")["threads"]}
    with scraping(host):
        server = status(host)["server"]
        end(server, signal.SIGKILL)
        wait_for(lambda: scrape(host).get("ptagent_processes") == 100, "all")
    assert members(host) == pids - {server} and pieces(host) == {"a": 1}

    idle = max(pids - {server, busy, status(host)["server"]})

    def stays_asleep():
        before = switches(idle)
        time.sleep(2)
        return before and switches(idle) == before

    wait_for(stays_asleep, "an idle member to make no use of its connection")


def test_members_beyond_the_descriptors_wait_for_room(start, public):
    script = "hold times=36 fork hold end hold".split()
    host = start([tool("prlimit"), "--nofile=64", public / "clan", *script], source="timer").ready()
    wait_for(lambda: status(host).get("program") == "clan", "the program")
    os.kill(host.pid, signal.SIGUSR2)
    first = wait_for(lambda: len(found := members(host)) == 33 and found, "as many as fit")
    for pid in sorted(first - {host.pid})[:10]:
        end(pid)
    wait_for(lambda: len(members(host)) == 27, "the others")


@needs_model
def test_calls_of_every_process_are_in_the_trace(clan):
    host = clan("fork job=b say=b hold end hold", model=[])
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    host.get("/start?mode=continuous", "POST")
    make_work(host, host.pid, worker)
    threads = host.json("/trace?function=clock_gettime")["threads"]
    assert {t["pid"] for t in threads for s in t["samples"] if s["kind"] == "call"} == {
        host.pid,
        worker,
    }
    rows = host.json(f"/functions?pid={worker}")["functions"]
    assert any(row["calls"] for row in rows if row["function"] == "clock_gettime")
    assert host.get(f"/trace?pid={worker}&format=perf").startswith(b"PERFILE2")
    assert b"work_b" in host.get(
        f"/trace?pid={worker}&format=instructions&limit=20&function=work_b"
    )


def run_script(start, public, script, **settings):
    host = start(["sh", "-c", script.replace("CLAN", str(public / "clan"))], **EVERY_SAMPLE | settings)
    assert host.finish() == (0, "", "")


def folded_pieces(path):
    sums = {}
    for line in path.read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        for name in stack.split(";"):
            sums[name] = sums.get(name, 0) + int(weight)
    return {name[-1]: weight for name, weight in sums.items() if name.startswith("work_")}


@pytest.mark.parametrize(
    "script",
    [
        "CLAN work=a; CLAN work=b & CLAN work=c & wait",
        "CLAN work=a; CLAN work=b; exec CLAN work=c",
        "CLAN work=a exec CLAN work=b exec CLAN work=c; :",
        "CLAN work=a & exec CLAN fork work=b end work=c reap",
        "CLAN work=a & CLAN work=b & CLAN work=c &",
        "CLAN work=a; CLAN work=b; env env CLAN work=c &",
        "CLAN work=a; (sleep 0.1; CLAN work=b; exec CLAN work=c) &",
        "exec CLAN work=a work=b fork session work=c end",
    ],
)
def test_a_family_writes_one_file(start, public, tmp_path, script):
    run_script(start, public, script, output=tmp_path / "out.folded")
    assert [path.name for path in tmp_path.iterdir()] == ["out.folded"]
    weights = folded_pieces(tmp_path / "out.folded")
    assert set(weights) == set("abc") and max(weights.values()) < 1.7 * min(weights.values())


def test_a_killed_familys_data_stays_out_of_the_next_ones_file(start, public, tmp_path):
    output = tmp_path / "out.folded"
    host = start(["sh", "-c", f"{public}/clan work=a; echo; read x"], output=output)
    host.hear()
    host.close()
    run_script(start, public, "CLAN work=b; :", output=output)
    assert set(folded_pieces(output)) == {"b"} and list(tmp_path.iterdir()) == [output]


def test_the_file_has_the_samples_of_ended_and_of_living_children(start, public, tmp_path):
    clan = public / "clan"
    script = f"{clan} work=a; {clan} work=b say=b hold & exec {clan} work=c say=c hold"
    host = start(["sh", "-c", script], output=tmp_path / "out.json")
    await_members(host, *names(host, 2).values())
    end(host.pid)
    threads = json.loads((tmp_path / "out.json").read_text())["threads"]
    worked = {(s["function"], t["pid"]) for t in threads for s in t["samples"]}
    worked = sorted(pair for pair in worked if pair[0].startswith("work_"))
    assert [name for name, _ in worked] == ["work_a", "work_b", "work_c"]
    assert len({pid for _, pid in worked}) == 3


def test_a_top_that_does_not_serve_gathers_every_living_child_for_the_file(clan, tmp_path):
    script = "times=4 fork say=b hold end hold exec CLAN say=again hold"
    host = clan(script, output=tmp_path / "out.json")
    children = [names(host, 1)["b"] for _ in range(4)]
    await_members(host, host.pid, *children)
    make_work(host, *children)
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_members(host, host.pid, *children)
    await_server(host, *children)
    end(host.pid)
    threads = json.loads((tmp_path / "out.json").read_text())["threads"]
    assert {thread["pid"] for thread in threads if thread["samples"]} >= set(children)


def test_percent_p_gives_a_file_for_each_process(clan, tmp_path):
    host = clan("fork work=b say=b end work=a reap", output=tmp_path / "%p.folded")
    child = names(host, 1)["b"]
    assert host.finish() == (0, "", "")
    found = {path.name: set(folded_pieces(path)) for path in tmp_path.iterdir()}
    assert found == {f"{host.pid}.folded": {"a"}, f"{child}.folded": {"b"}}
