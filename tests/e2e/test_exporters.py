"""The formats and routes of a live agent, judged by the programs that people read them with."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from harness import (
    NOBODY,
    PATIENCE,
    PROGRAMS,
    PTAGENT,
    Client,
    environment,
    free_port,
    needs_model,
    needs_root,
    prometheus,
    run,
    tool,
    wait_for,
)

ODD_FUNCTION = "<script>window.hacked=1</script>'\ufffd&"
ODD_THREAD = '<script>"\\\n\ufffd'


def sampled(host, count=100):
    host.ready()
    wait_for(lambda: host.json("/functions")["totals"]["stack_samples"] >= count, "samples")
    return host


@pytest.fixture
def pprof(tmp_path):
    def run_pprof(*words):
        return run(
            tool("go"), "tool", "pprof", *words, env=environment() | {"PPROF_TMPDIR": str(tmp_path)}
        )

    return run_pprof


def cumulative_share(top, function):
    line = next(line for line in top.splitlines() if line.endswith(f"  {function}"))
    return float(re.findall(r"(-?[\d.]+)%", line)[2])


def assert_major_is_three_times_minor(top):
    """With 400 samples, these bounds are over five standard deviations away."""
    major, minor = (cumulative_share(top, name) for name in ("major", "minor"))
    assert 0.63 < major / (major + minor) < 0.87


def test_prometheus_scrapes_and_finds_the_hottest_function(start, tmp_path):
    host = start([PROGRAMS / "split"], rate=500, labels="team=a b,source=x").ready()
    with prometheus([host], tmp_path) as query:
        cpu = "ptagent_function_cpu_seconds_total"
        hottest = f"topk(1, {cpu} > 0.5) and rate({cpu}[20s]) > 0"
        assert wait_for(lambda: query(hottest), "a rate")[0]["metric"]["function"] in (
            "spin",
            "next",
        )
        info = query("ptagent_info")[0]["metric"]
    assert (info["program"], info["team"], info["exported_source"]) == ("split", "a b", "x")
    assert info["build_id"] in run(tool("readelf"), "-n", PROGRAMS / "split")


def test_promtool_accepts_call_histograms_and_hostile_names(synthetic):
    text = synthetic(calls=0, functions=10000).get("/metrics").decode()
    assert "window.hacked" in text and "ptagent_call_duration_seconds_bucket" in text
    run(tool("promtool"), "check", "metrics", input=text)


def test_hostile_names_of_a_real_program_stay_text(start, pprof):
    host = sampled(start([PROGRAMS / "odd_names"], rate=500), 30)
    assert ODD_THREAD in [thread["name"] for thread in host.json("/trace")["threads"]]
    assert ODD_FUNCTION in [row["function"] for row in host.json("/functions")["functions"]]
    events = host.json("/trace?format=perfetto")["traceEvents"]
    assert {"name": ODD_THREAD} in [event.get("args") for event in events]
    assert ODD_THREAD in [t["name"] for t in host.json("/status")["processes"][0]["threads"]]
    titles = ElementTree.fromstring(host.get("/profile?format=svg")).findall(".//{*}title")
    assert any(title.text.startswith(ODD_FUNCTION) for title in titles)
    assert ODD_FUNCTION in pprof("-top", f"{host.url}/profile?format=pprof")
    wait_for(lambda: b"window.hacked" in host.get("/metrics"), "the function's series")
    run(tool("promtool"), "check", "metrics", input=host.get("/metrics").decode())


def test_pprof_fetches_from_the_live_url(start, pprof, tmp_path):
    token = tmp_path / "token"
    token.write_text("secret\n")
    command = [PROGRAMS / "split", "busy"]
    settings = {"labels": "service=cart", "scrape_token_file": token}
    host = start(command, rate=999, cpu_budget="50%", **settings).ready()
    url = f"http://:secret@127.0.0.1:{host.port}/debug/pprof/profile?seconds=1"

    def has_enough_samples():
        pprof("-top", url)
        counted = pprof("-top", "-sample_index=samples", *tmp_path.glob("*.pb.gz"))
        return int(re.search(r"of (\d+) total", counted)[1]) >= 400

    wait_for(has_enough_samples, "samples")
    saved = list(tmp_path.glob("*.pb.gz"))
    top = pprof("-top", *saved)
    assert "File: split" in top and "Type: cpu" in top and re.search(r"Build ID: [0-9a-f]{40}", top)
    assert_major_is_three_times_minor(top)
    tags = pprof("-tags", *saved)
    assert "cart" in tags and "busy" in tags
    assert re.search(r"spin \S*split\.c:\d+", pprof("-top", "-lines", *saved))


def test_profiles_back_to_back_and_at_once_add_up(start, pprof, tmp_path):
    host = sampled(start([PROGRAMS / "split"], rate=999, cpu_budget="50%"), 10)

    def cpu_ns():
        return sum(row["cpu_self_ns"] for row in host.json("/functions")["functions"])

    def scrape(name):
        files = [tmp_path / f"{name}{number}.pb.gz" for number in range(3)]
        for file in files:
            file.write_bytes(host.get("/debug/pprof/profile?seconds=0.7"))
        return files

    began, before = time.monotonic_ns(), cpu_ns()
    with ThreadPoolExecutor() as pool:
        series = list(pool.map(scrape, "ab"))
    spent = cpu_ns() - before
    # Between the profiles, the program's thread and the agent's may each have used a core.
    missed = 2 * (time.monotonic_ns() - began - 3 * 0.7e9) + 0.1e9
    for files in series:
        total = int(re.search(r"of (\d+)ns total", pprof("-top", "-unit=ns", *files))[1])
        assert max(spent - missed, 0) < total <= spent


def test_two_deploys_compare(start, pprof, tmp_path):
    for name, program in (("old", "odd_names"), ("new", "split")):
        host = sampled(start([PROGRAMS / program], rate=999))
        (tmp_path / name).write_bytes(host.get("/profile?format=pprof"))
        host.close()
    top = pprof("-top", "-diff_base", tmp_path / "old", tmp_path / "new")
    assert re.search(r"^ *\d.* (spin|next).*$", top, re.M) and re.search(
        r"^ *-\d.*window.hacked", top, re.M
    )


def test_a_stripped_programs_profile_is_named_later(start, pprof, tmp_path):
    stripped, debug, profile = tmp_path / "shop", tmp_path / "kept-elsewhere", tmp_path / "profile"
    run(tool("objcopy"), "--only-keep-debug", PROGRAMS / "split", debug)
    run(tool("strip"), "-o", stripped, PROGRAMS / "split")
    host = sampled(start([stripped], rate=999, cpu_budget="50%"), 400)
    profile.write_bytes(host.get("/profile?format=pprof"))
    host.close()
    assert "major" not in pprof("-top", profile)
    assert_major_is_three_times_minor(pprof("-top", debug, profile))


def test_totals_agree_across_formats(pprof, synthetic):
    agent = synthetic(calls=2000, functions=500)
    total = agent.json("/functions")["totals"]["cpu_ns"]
    assert f"of {total}ns total" in pprof("-top", "-unit=ns", f"{agent.url}/profile?format=pprof")
    assert sum(int(line.split()[-1]) for line in agent.get("/profile").splitlines()) == total
    events = agent.json("/trace?format=perfetto")["traceEvents"]
    assert sum(event["ph"] == "B" for event in events) == len(agent.samples(kind="call")) == 2000


def test_a_scraped_profile_stays_within_pyroscopes_limits(pprof, synthetic, tmp_path):
    agent = synthetic(calls=0, functions=40000)
    profile = tmp_path / "profile"
    profile.write_bytes(agent.get("/debug/pprof/profile?seconds=1ms"))
    assert len(gzip.decompress(profile.read_bytes())) < 4 << 20
    assert len(re.findall(r"^ +\d+ +\d+: ", pprof("-raw", profile), re.M)) in range(100, 16000)
    total = agent.json("/functions?limit=1")["totals"]["cpu_ns"]
    assert f"of {total}ns total" in pprof("-top", "-unit=ns", profile)


@pytest.mark.parametrize(
    "ending, mark",
    [
        (".html", b"data-tree"),
        (".svg", b"<svg"),
        (".folded", b";handle_request;step "),
        (".pb.gz", b"\x1f\x8b"),
    ],
)
def test_a_program_leaves_a_file_in_the_format_of_its_ending(tmp_path, ending, mark):
    output = tmp_path / f"out{ending}"
    run(PTAGENT, "run", "--listen", free_port(), "-o", output, "--", PROGRAMS / "burst", input="\n")
    assert mark in output.read_bytes()
    assert list(tmp_path.iterdir()) == [output]


def test_a_large_answer_streams_the_same_with_gzip_on_one_connection(synthetic):
    connection = http.client.HTTPConnection("127.0.0.1", synthetic(calls=50000, functions=9).port)
    bodies = []
    for method, encoding in (("HEAD", "gzip"), ("GET", "gzip"), ("GET", "identity")):
        connection.request(method, "/trace?limit=0", headers={"Accept-Encoding": encoding})
        answer = connection.getresponse()
        assert answer.status == 200 and answer.headers["Content-Length"] is None
        bodies.append(answer.read())
    connection.close()
    assert gzip.decompress(bodies[1]) == bodies[2] and len(bodies[1]) < len(bodies[2]) / 5


def test_metrics_answer_among_idle_slow_vanishing_and_oversized_clients(start):
    host = sampled(start([PROGRAMS / "split"], rate=999))
    requests = [
        b"",
        b"GET /trace HTTP/1.1\r\nHost: local",
        b"GET /trace HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /debug/pprof/profile?seconds=300 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET /" + b"a" * 40000 + b" HTTP/1.1\r\n\r\n",
        b"POST /watch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n",
        b"\x16\x03\x01\x02\x00\xff\x00\r\n\r\n",
    ]
    clients = []
    for number in range(420):
        clients.append(socket.create_connection(("127.0.0.1", host.port)))
        with contextlib.suppress(ConnectionError):  # it was refused before it had finished
            clients[-1].sendall(requests[number % len(requests)])
        if number % 3 == 0:
            clients.pop().close()
        if number % 60 == 0:
            assert host.metrics()["ptagent_cpu_seconds_total"] >= 0
    assert host.metrics() and host.json("/status")["pid"] == host.pid
    status, _, errors = host.finish()
    for client in clients:
        client.close()
    assert (status, errors) == (0, "")


@pytest.mark.parametrize(
    "path",
    ["/metrics", "/status", "/functions", "/functions?format=table", "/captures/1?limit=0"]
    + [f"/trace?limit=0&format={name}" for name in ("json", "perfetto", "pftrace")]
    + [f"/profile?format={name}" for name in ("folded", "pprof", "svg", "tree", "html")],
)
def test_short_of_memory_an_answer_is_right_or_fails(synthetic, public, path):
    expected = synthetic(calls=20, functions=3).get(path)
    agent = synthetic(
        calls=20, functions=3, under=["env", f"LD_PRELOAD={public}/libscarce_memory.so"]
    )
    outcomes = set()
    for _ in range(150):
        try:
            status, _, body = agent.request(path)
        except (OSError, http.client.HTTPException):
            status = None
        assert status in (None, 503) or body == expected
        outcomes.add(status == 200)
    assert outcomes == {True, False}


@needs_model
@pytest.mark.parametrize(
    "work, mark, ample",
    [("calls 200000", b'"leaf"', 100000), ("switches 15000", b'"stack_switch"', 20000)],
    ids=["calls", "gaps"],
)
def test_a_limit_too_large_for_the_heap_is_lowered_and_costs_no_data(start, work, mark, ample):
    host = start([PROGRAMS / "torrent"], model=[], memory="8M", cpu_budget="100%").ready()
    host.json("/start?mode=continuous", "POST")

    def has_recorded_enough():
        host.tell(work)
        assert host.hear() == "done"
        return host.get("/trace?limit=0").count(mark) > ample

    wait_for(has_recorded_enough, "a large trace")
    refusals = host.json("/status")["losses"]["failed_allocations"]
    limited = host.get("/trace?limit=1M&seconds=600")
    assert b'"truncated": true,\n"threads"' in limited and 1000 < limited.count(mark) < ample
    assert host.json("/status")["losses"]["failed_allocations"] == refusals
    assert mark in host.get("/trace?limit=100&seconds=600")


def status_as(user, *words):
    command = [
        tool("curl"),
        "-s",
        "--noproxy",
        "*",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        *words,
    ]
    return int(run(*command, user=user, group=user, extra_groups=[]))


@needs_root
@pytest.mark.parametrize("owner", [NOBODY, 4242])
def test_another_local_user_gets_only_health_and_metrics(start, public, owner):
    host = start([public / "split"], user=owner).ready()
    for path in ("/healthz", "/metrics"):
        assert status_as(4343, host.url + path) == 200
    for path in (
        "/",
        "/trace",
        "/functions",
        "/status",
        "/profile",
        "/debug/pprof/profile",
        "/captures/1",
    ):
        assert status_as(4343, host.url + path) == 403
    assert status_as(4343, "-X", "POST", host.url + "/stop") == 403
    assert status_as(owner, host.url + "/trace") == status_as(0, host.url + "/trace") == 200


@needs_root
def test_users_are_told_apart_without_netlink(synthetic, public):
    host = synthetic(calls=0, functions=1, under=[public / "without_netlink"], user=4242)
    assert status_as(4242, host.url + "/status") == 200
    assert status_as(4343, host.url + "/status") == 403
