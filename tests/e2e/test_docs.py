"""The manual against the code."""

import re
import subprocess

from harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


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


def test_the_demo_shows_named_samples():
    output = run(ROOT / "deploy/demo", stdin=subprocess.DEVNULL)
    assert '"tsc":"0x' in output and "sqlite3VdbeExec" in output and "Source: " in output
