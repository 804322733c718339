"""Runs the required server scenarios of the conformance suite through the gateway.

Its one upstream is `server.py`, on stdio. It needs Node 22 or later on PATH, and fails on a warning too.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from run import FIXTURE, REVISIONS, SUITE, install, is_listening, problems_of, required_scenarios


@contextmanager
def gateway(folder):
    config = folder / "mcp.json"
    entry = {"command": sys.executable, "args": [str(FIXTURE), "stdio"]}
    config.write_text(json.dumps({"mcpServers": {"fixture": entry}}))
    command = [sys.executable, "-m", "sansio_mcp_adapters", "gateway", config, "--http", "0"]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, stderr=log) as process,
    ):
        try:
            deadline, url = time.monotonic() + 60, None
            while not (url and is_listening(urlsplit(url).port)):
                said = (folder / "log").read_text()
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The gateway did not start.\n{said}")
                url = said.partition("\n")[0].removeprefix("Serving at ") if "\n" in said else None
                time.sleep(0.05)
            yield url
        finally:
            process.terminate()


def passes(url, revision, folder):
    """The suite also runs scenarios that no revision requires, such as those of tasks. They do not count here."""
    (results := folder / revision).mkdir()
    command = ["node", SUITE / "dist" / "index.js", "server", "--url", url, "--requirements", revision, "-o", "."]
    subprocess.run(command, cwd=results, capture_output=True, timeout=900)
    problems = {scenario: problems_of(scenario, results) for scenario in required_scenarios(revision)}
    for scenario, found in problems.items():
        for problem in found:
            print(f"{revision}, {scenario}: {problem}")
    passed, count = sum(not found for found in problems.values()), REVISIONS[revision][0]
    print(f"{revision}, through the gateway: {passed} of {count} required scenarios passed", flush=True)
    return passed == count


if __name__ == "__main__":
    install()
    with tempfile.TemporaryDirectory() as folder, gateway(Path(folder)) as url:
        outcomes = [passes(url, revision, Path(folder)) for revision in REVISIONS]
    sys.exit(0 if all(outcomes) else 1)
