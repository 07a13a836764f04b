"""The page and the timeline formats in headless Chromium; browser/drive.mjs has the steps."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from harness import PROGRAMS, ROOT, free_port, needs_model, tool, wait_for

BROWSER = ROOT / "tests/e2e/browser"
SPEEDSCOPE = BROWSER / "node_modules/speedscope/dist/release/index.html"
FUNCTION = "handle_request"

pytestmark = pytest.mark.skipif(not SPEEDSCOPE.exists(), reason=f"run npm ci in {BROWSER}")


def drive(*words):
    done = subprocess.run(
        [tool("node"), BROWSER / "drive.mjs", *map(str, words)],
        env=os.environ | {"CHROMIUM": tool("chromium")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def worked(start):
    """worked(figure, **settings) is a host whose table has that figure for handle_request."""

    def start_and_work(figure, **settings):
        host = start([PROGRAMS / "burst"], cpu_budget="50%", **settings).ready()

        def has_figure():
            host.tell("")
            rows = [
                row for row in host.json("/functions")["functions"] if row["function"] == FUNCTION
            ]
            return rows and rows[0][figure] and rows[0]["cpu_total_ns"] > 100e6

        wait_for(has_figure, f"{figure} of {FUNCTION}")
        return host

    return start_and_work


def test_hostile_names_stay_text_on_the_page_and_in_the_offline_report(synthetic, tmp_path):
    agent = synthetic(calls=4000, functions=30)
    drive("hostile", agent.url)
    report = tmp_path / "report.html"
    report.write_bytes(agent.get("/profile?format=html"))
    drive("hostile", report.as_uri())


def test_an_update_does_not_swallow_a_click(synthetic):
    drive("slowClick", synthetic(calls=0, functions=3).url)


def test_the_page_asks_for_a_token_and_shows_samples(worked, tmp_path):
    token = tmp_path / "token"
    token.write_text("s3cr+t/=\n")
    host = worked("cpu_total_ns", token_file=token)
    drive("sampled", host.url, FUNCTION, "s3cr+t/=")


def test_the_page_loads_where_a_token_is_required_and_says_when_the_program_ends(start, tmp_path):
    token, port = tmp_path / "token", free_port()
    token.write_text("s3cr+t/=")
    host = start(
        [PROGRAMS / "burst"], port=port, listen=f"0.0.0.0:{port}", token_file=token
    ).ready()
    drive("ended", host.url, "s3cr+t/=", host.pid)


def test_a_function_is_watched_from_the_page_and_its_capture_opens(worked):
    host = worked("cpu_total_ns")
    if host.json("/status")["source"] == "timer":
        pytest.skip("watches need perf_event_open")
    with ThreadPoolExecutor() as pool:
        driving = pool.submit(drive, "watching", host.url, "slow_request")
        while not wait([driving], timeout=0.3).done:
            host.tell("")
        driving.result()


@needs_model
def test_the_page_shows_calls_on_the_model(worked):
    drive("traced", worked("max_ns", model=[]).url, FUNCTION)


def test_speedscope_opens_timelines_of_calls_and_of_samples(synthetic, worked, tmp_path):
    calls, samples = tmp_path / "calls.json", tmp_path / "samples.json"
    calls.write_bytes(synthetic(calls=4000, functions=30).get("/trace?format=perfetto"))
    host = worked("cpu_total_ns", source="timer")
    samples.write_bytes(host.get("/trace?format=perfetto"))
    host.close()
    drive("speedscope", SPEEDSCOPE.as_uri(), calls, "worker")
    drive("speedscope", SPEEDSCOPE.as_uri(), samples, "busy")
