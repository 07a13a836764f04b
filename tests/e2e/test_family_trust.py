"""Members trust each other no further than their user IDs do. Every socket here is the test's own:
it runs in a network namespace of its own."""

import contextlib
import mmap
import os
import random
import re
import signal
import socket
import struct
from pathlib import Path

import pytest
from families import (
    assert_not_lower,
    await_members,
    await_server,
    clan,
    counters,
    end,
    make_work,
    members,
    names,
    own_network,
    pieces,
    scrape,
    scraping,
    status,
    stop,
)
from harness import NOBODY, PATIENCE, needs_root, wait_for

pytestmark = [needs_root, pytest.mark.usefixtures("own_network")]

OTHER = 65533
TRIO = "fork say=b hold end fork say=c hold end hold"
HELLO, WELCOME, REFUSED, FULL, WHO, ROSTER, DELTA = range(1, 8)


@contextlib.contextmanager
def acting_as(user):
    """Sockets that are made and connected meanwhile belong to that user."""
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def doors():
    sockets = Path("/proc/thread-self/net/unix").read_text()
    return re.findall(r" 00010000 0001 .* @(ptagent2/\S+)", sockets)


def message(kind, body=b""):
    return struct.pack("IIQ", len(body), kind, 0) + body


def hello(door, top, wants_lead=False):
    family = int(door.split("/")[2], 16)
    return message(HELLO, struct.pack("6Q6I64x", family, 77, 0, 0, 0, 0, top, 0, 0, wants_lead, 1, 2))


def knock(door, user):
    with acting_as(user):
        caller = socket.socket(socket.AF_UNIX)
        caller.settimeout(PATIENCE)
        caller.connect("\0" + door)
    return caller


def reply(caller):
    """Its kind, or None at the end, and the descriptors that came with it."""
    try:
        data, files, _, _ = socket.recv_fds(caller, 4096, 4)
    except ConnectionResetError:
        return None, []
    return struct.unpack_from("II", data)[1] if data else None, files


def code_for(user, host, path):
    with acting_as(user):
        return host.request(path)[0]


def memory_files(pid):
    """The agent's memory files that a process has open, and their mappings with permissions."""
    links = []
    for link in Path(f"/proc/{pid}/task").glob("*/fd/*"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(link))
    maps = Path(f"/proc/{pid}/maps").read_text()
    opened = set(re.findall(r"memfd:ptagent-(metrics|archive)", " ".join(links)))
    return opened, set(re.findall(r" (\S{4}) .*memfd:ptagent-(metrics|archive)", maps))


def followed(pid):
    """The inode of the counters that a process has mapped."""
    return set(re.findall(r"(\d+) +/memfd:ptagent-metrics", Path(f"/proc/{pid}/maps").read_text()))


def test_a_worker_feeds_its_master_but_cannot_read(clan):
    host = clan(f"fork user={NOBODY} job=b say=b hold end hold")
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, host.pid, worker)
    assert status(host)["server"] == host.pid and pieces(host) == {"a": 1, "b": 1}
    for path in ("/trace", f"/trace?pid={host.pid}", "/functions", "/status"):
        assert code_for(NOBODY, host, path) in (401, 403)
    assert memory_files(worker) == ({"metrics"}, {("r--s", "metrics")})


def test_a_worker_that_takes_over_gets_nothing_of_other_users(clan):
    host = clan(
        f"fork user={NOBODY} job=b say=b hold end fork user={OTHER} job=c say=c hold end hold"
    )
    workers = names(host, 2)
    await_members(host, host.pid, *workers.values())
    make_work(host, host.pid, *workers.values())
    counters(host)
    with scraping(host):
        end(host.pid, signal.SIGKILL)
        for _ in range(2):
            await_server(host, *workers.values())
            heir = status(host)["server"]
            name = next(name for name, pid in workers.items() if pid == heir)
            assert members(host) == {heir} and pieces(host) == {name: 1}
            assert {thread["pid"] for thread in host.json("/trace")["threads"]} == {heir}
            del workers[name]
            if workers:
                (other,) = workers.values()
                wait_for(lambda: followed(other) == followed(heir), "it to follow the counters")
                end(heir)


@pytest.mark.parametrize("worker_is_slow", [False, True])
def test_a_master_that_execs_gets_the_address_and_the_counters_back(clan, worker_is_slow):
    host = clan(f"fork user={NOBODY} job=b say=b hold end hold exec CLAN say=again hold")
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, worker)
    counters(host)
    with scraping(host):
        if worker_is_slow:
            stop(worker)
        os.kill(host.pid, signal.SIGUSR2)
        names(host, 1)
        await_server(host, host.pid)
        assert not worker_is_slow or not scrape(host)
        os.kill(worker, signal.SIGCONT)
        await_members(host, host.pid, worker)
    assert status(host)["server"] == host.pid
    assert pieces(host)["b"] == 1


def test_a_member_cannot_bring_counters_that_its_own_user_wrote(clan, public):
    host = clan(
        f"hold times=2 fork user={NOBODY} say=b hold end hold exec env -u LD_PRELOAD "
        f"CLAN say=without hold exec env LD_PRELOAD={public}/libptagent.so CLAN say=again hold"
    ).ready()
    os.kill(host.pid, signal.SIGUSR2)
    workers = [names(host, 1)["b"] for _ in range(2)]
    await_members(host, host.pid, *workers)
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_members(host, *workers)
    make_work(host, *workers)
    assert counters(host)["ptagent_cpu_seconds_total"] >= 0.3
    author = status(host)["server"]
    bringer = sum(workers) - author
    stop(bringer)
    end(author, signal.SIGKILL)
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_server(host, host.pid)
    os.kill(bringer, signal.SIGCONT)
    await_members(host, host.pid, bringer)
    assert counters(host)["ptagent_cpu_seconds_total"] < 0.3


def test_a_master_that_drops_its_privileges_goes_on_serving(clan):
    host = clan(f"fork user={NOBODY} job=b say=b hold end hold user={NOBODY} say=dropped hold")
    worker = names(host, 1)["b"]
    await_members(host, host.pid, worker)
    make_work(host, host.pid, worker)
    before = counters(host)
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_members(host, host.pid, worker)
    assert pieces(host) == {"a": 1, "b": 1}
    assert_not_lower(before, counters(host))


def test_a_master_that_drops_its_privileges_forgets_other_users_totals(clan):
    host = clan(f"fork user={OTHER} job=c say=c hold end hold user={NOBODY} say=dropped hold")
    worker = names(host, 1)["c"]
    await_members(host, host.pid, worker)
    make_work(host, host.pid, worker)
    end(worker)
    assert pieces(host) == {"a": 1, "c": 1}
    os.kill(host.pid, signal.SIGUSR2)
    names(host, 1)
    await_members(host, host.pid)
    assert pieces(host) == {"a": 1}


def test_what_a_worker_runs_joins_too(clan):
    host = clan(f"fork user={NOBODY} say=b fork exec CLAN say=helper hold end hold end hold")
    await_members(host, host.pid, *names(host, 2).values())


def test_a_stranger_can_neither_join_nor_list_nor_take_the_lead(clan):
    host = clan("hold").ready()
    (door,) = doors()
    for wants_lead in (False, True):
        with knock(door, NOBODY) as caller:
            caller.send(hello(door, host.pid, wants_lead))
            assert reply(caller) == (REFUSED, [])
    with knock(door, NOBODY) as caller:
        caller.send(message(WHO))
        assert reply(caller) == (None, [])
    assert members(host) == {host.pid}


def test_a_strangers_idle_connections_keep_no_member_out(clan):
    host = clan(f"hold fork user={OTHER} say=late hold end hold").ready()
    (door,) = doors()
    with contextlib.ExitStack() as callers:
        for _ in range(600):
            callers.enter_context(knock(door, NOBODY))
        os.kill(host.pid, signal.SIGUSR2)
        await_members(host, host.pid, names(host, 1)["late"])
        task = next(t for t in Path(f"/proc/{host.pid}/task").iterdir() if t.name != str(host.pid))
        assert len(list((task / "fd").iterdir())) < 200


def test_a_squatter_on_the_name_blocks_nothing_and_gets_nothing(clan, public):
    host = clan("hold").ready()
    (door,) = doors()
    host.close()
    scope = door.split("/")[1]
    # The agent comes with the exec, so the family's name is known before anybody has taken it.
    host = clan(
        f"say=waiting hold exec env LD_PRELOAD={public}/libptagent.so CLAN {TRIO}",
        port=host.port,
        env={"LD_PRELOAD": ""},
    )
    started = int(Path(f"/proc/{host.pid}/stat").read_text().split()[21])
    name = f"ptagent2/{scope}/{started << 24 | host.pid:x}"
    with acting_as(NOBODY):
        squatter = socket.socket(socket.AF_UNIX)
        squatter.bind("\0" + name)
        squatter.listen(1000)
    with squatter:
        names(host, 1)
        os.kill(host.pid, signal.SIGUSR2)
        workers = names(host, 2).values()
        await_members(host, host.pid, *workers)
        assert any(door.startswith(name + "/") for door in doors())
        end(status(host)["server"], signal.SIGKILL)
        wait_for(lambda: len(members(host)) == 2, "a take-over")

        squatter.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                with squatter.accept()[0] as caller:
                    caller.settimeout(PATIENCE)
                    said = caller.recv(4096)
                # At most a greeting, without the family's key.
                assert len(said) in (0, len(hello(name, 0))) and not any(said[48:64])


def test_a_member_cannot_write_the_counters(clan):
    host = clan("hold").ready()
    (door,) = doors()
    with knock(door, 0) as caller:
        caller.send(hello(door, host.pid))
        kind, files = reply(caller)
    assert kind == WELCOME
    for attempt in (
        lambda: os.pwrite(files[0], b"x", 0),
        lambda: os.ftruncate(files[0], 0),
        lambda: mmap.mmap(files[0], 0),
    ):
        with pytest.raises(PermissionError):
            attempt()
    for file in files:
        os.close(file)


def test_a_members_nonsense_ends_only_its_own_connection(clan):
    host = clan("hold").ready()
    (door,) = doors()
    chance = random.Random(1)
    for _ in range(200):
        with knock(door, 0) as caller, contextlib.suppress(BrokenPipeError, ConnectionResetError):
            caller.send(hello(door, host.pid))
            kind, files = reply(caller)
            assert kind == WELCOME
            for file in files:
                os.close(file)
            body = bytes(
                chance.choice([0, 1, 2, 3, 4, 5, 6, 255]) for _ in range(chance.randrange(99))
            )
            caller.send(message(chance.randrange(DELTA, 32), body))
            caller.send(struct.pack("I", 0xFFFFFFFF) + bytes(12))
            while reply(caller)[0]:
                continue
    assert members(host) == {host.pid}
    make_work(host, host.pid)
    assert pieces(host) == {"a": 1}


def test_a_user_that_a_root_process_only_acts_for_gets_nothing(start):
    script = f"import os; os.seteuid({OTHER}); print(flush=True); input()"
    host = start(["/usr/bin/python3", "-c", script])
    host.hear()
    host.ready()
    assert [code_for(user, host, "/trace") for user in (OTHER, 0)] == [403, 200]
    (door,) = doors()
    with knock(door, OTHER) as caller:
        caller.sendall(hello(door, host.pid))
        assert reply(caller)[0] == REFUSED


def test_a_user_who_starts_a_root_process_gets_nothing(start):
    """As through sudo. The wrong rate keeps the parent's own agent off."""
    script = f"""import os
os.setresuid({OTHER}, {OTHER}, 0)
if os.fork() == 0:
    os.setresuid(0, 0, 0)
    del os.environ["PTAGENT_RATE"]
    os.execv("/bin/cat", ["cat"])
os.wait()"""
    host = start(["/usr/bin/python3", "-c", script], rate="wrong").ready()
    assert [code_for(user, host, "/trace") for user in (OTHER, 0)] == [403, 200]
