"""Drives the program `counted`, and reads /counters."""

import json
import subprocess
import urllib.parse

from harness import PATIENCE, environment


def order(host, *commands):
    """CPU nanoseconds, context switches and page faults, as the program saw them at the end."""
    for command in commands:
        host.tell(command)
        answer = host.hear()
    cpu_ns, switches, faults = map(int, answer.split())
    return cpu_ns, switches, faults


def ask(host, **parameters):
    return host.json("/counters?" + urllib.parse.urlencode(parameters), "POST")


def thread(host, name="worker"):
    return next((row for row in host.json("/counters")["threads"] if row["name"] == name), None)


def counters_of(host):
    return thread(host)["counters"]


def process(host):
    (row,) = host.json("/counters")["processes"]
    return row


def reasons(host):
    entries = host.json("/counters")["unavailable"]
    return {entry["name"]: f"{entry['cause']}; {entry['remedy']}" for entry in entries}


def self_count(command, user=None):
    words = [str(word) for word in command]
    output = subprocess.check_output(words, env=environment(), user=user, timeout=PATIENCE)
    return json.loads(output)
