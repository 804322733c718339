"""Runs the official conformance suite and the official TypeScript client against `server.py`.

It needs Node 22 or later on PATH, and exits non-zero on any failure or warning of a scenario that counts.
"""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURE = HERE / "server.py"
NODE_HOME = HERE.parents[1] / ".venv" / "conformance"
PACKAGES = {"@modelcontextprotocol/conformance": "0.2.0-alpha.12", "@modelcontextprotocol/client": "2.6.0"}
SUITE = NODE_HOME / "node_modules" / "@modelcontextprotocol" / "conformance"

# How many server scenarios each revision requires, and those that the suite runs unscored but that we count too.
TASKS = [
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-status-notifications",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]
HEADERS = ["http-header-validation", "http-custom-header-server-validation"]
REVISIONS = {
    "2025-11-25": (30, ["json-schema-2020-12", "server-session-lifecycle"]),
    "2026-07-28": (37, ["json-schema-2020-12", *HEADERS, *TASKS]),
}
# This version of the suite skips their only check, whatever the server does.
EMPTY = {"tasks-status-notifications"}


def install():
    if not shutil.which("node") or int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 22:
        sys.exit("The conformance suite needs Node 22 or later on PATH.")
    NODE_HOME.mkdir(parents=True, exist_ok=True)
    (NODE_HOME / "package.json").write_text(json.dumps({"private": True, "dependencies": PACKAGES}))
    quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    subprocess.run(["npm", "install", *quietly], cwd=NODE_HOME, check=True, timeout=600)


@contextmanager
def fixture():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, FIXTURE, str(port)]) as process:
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit("The fixture did not start.")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def required_scenarios(revision):
    listed = (SUITE / "requirements" / f"{revision}.yaml").read_text()
    return re.findall(r"^ +- (\S+)", re.search(r"^server:\n(.*?)^\w", listed, re.M | re.S)[1], re.M)


def problems_of(scenario, results):
    checks = [
        check
        for file in results.glob(f"server-{scenario}-2???-*/checks.json")
        for check in json.loads(file.read_text())
    ]
    problems = [
        f"{check['status']} of {check['id']}: {check.get('errorMessage') or check.get('details')}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    wanted = "SKIPPED" if scenario in EMPTY else "SUCCESS"
    return problems if any(check["status"] == wanted for check in checks) else [*problems, f"no check has {wanted}"]


def suite_passes(url, revision):
    count, also = REVISIONS[revision]
    required = required_scenarios(revision)
    with tempfile.TemporaryDirectory() as results:
        command = ["node", SUITE / "dist" / "index.js", "server", "--url", url, "--requirements", revision, "-o", "."]
        run = subprocess.run(command, cwd=results, capture_output=True, text=True, timeout=900)
        problems = {scenario: problems_of(scenario, Path(results)) for scenario in required + also}
    if run.returncode:
        print(run.stdout, run.stderr)
    for scenario, found in problems.items():
        for problem in found:
            print(f"{revision}, {scenario}: {problem}")
    passed = {scenario for scenario, found in problems.items() if not found}
    print(f"{revision}: {len(passed.intersection(required))} of {count} required scenarios passed", flush=True)
    shown = [each + " (which checks nothing)" * (each in EMPTY) for each in also if each in passed]
    print(f"{revision}: also passed: {', '.join(shown)}", flush=True)
    return run.returncode == 0 and len(passed) == len(problems) == count + len(also)


def conversation_passes(url):
    script = shutil.copy(HERE / "conversation.mjs", NODE_HOME)  # Node looks for packages beside the script.
    return subprocess.run(["node", script, url, sys.executable, FIXTURE], timeout=300).returncode == 0


if __name__ == "__main__":
    install()
    with fixture() as url:
        outcomes = [*(suite_passes(url, revision) for revision in REVISIONS), conversation_passes(url)]
    sys.exit(0 if all(outcomes) else 1)
