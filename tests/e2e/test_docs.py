"""The manual against the code."""

import re
import subprocess

import pytest
from harness import ROOT, environment, free_port, needs_model, run
from manual import PAGES, anchor_of


def anchors_of(page):
    return {anchor_of(title) for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)}


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().split("## Manual")[1]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


def test_every_link_leads_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", p.read_text())]
    assert len(links) > 40
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors_of(target), f"{page.name}: {link}"


def test_every_message_that_troubleshooting_explains_is_in_the_code():
    sources = (path for folder in ("agent", "decode") for path in (ROOT / folder).rglob("*.c"))
    code = re.sub(r'"\s+"', "", "".join(path.read_text() for path in sources))
    table = (ROOT / "docs/troubleshooting.md").read_text().split("## By ")[1]
    messages = re.findall(r"^\| `([^`]+)` \|", table, re.M)
    assert len(messages) > 10
    assert [m for m in messages if m not in code] == []


@pytest.mark.parametrize("options, source", [([], ""), pytest.param(["--model"], "intel_pt", marks=needs_model)])
def test_the_demo_shows_named_samples(options, source):
    output = run(ROOT / "deploy/demo", *options, stdin=subprocess.DEVNULL, env=environment(listen=free_port()))
    assert '"tsc":"0x' in output and "sqlite3VdbeExec" in output and f"Source: {source}" in output
