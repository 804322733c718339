"""Starts the clock as a child process, as a host would, and prints what the two say."""

import json
import subprocess
import sys
from pathlib import Path

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "demo", "version": "1"}}
MESSAGES = [
    {"id": 1, "method": "initialize", "params": HELLO},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list"},
    {"id": 3, "method": "tools/call", "params": {"name": "now"}},
]

command = [sys.executable, Path(__file__).with_name("clock.py")]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as clock:
    for message in MESSAGES:
        line = json.dumps({"jsonrpc": "2.0", **message})
        print("->", line)
        print(line, file=clock.stdin, flush=True)
        if "id" in message:
            print("<-", clock.stdout.readline(), end="")
sys.exit(clock.returncode)
