"""Runs tasks on two HTTP workers, two Celery workers and Redis, and kills one worker of each kind on the way.

Run with redis-server on PATH: python tests/soak/tasks.py [TASKS]
It fails unless every task ends, no tool runs twice, no result is lost, and the killed tasks fail within 30 seconds.
"""

import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "adapters" / "tasks"))
sys.path.insert(0, str(Path(__file__).parents[1]))

from tasks_rig import FINAL, Processes, RedisServer, kill, runs, text_of, until

CLIENTS, CONCURRENCY, TOOL_SECONDS, MOST_SECONDS = 4, 4, 0.2, 600


class Trial:
    def __init__(self, folder, redis, processes):
        settings = {"store": redis.url, "redis": redis.url}
        self.folder, self.turns = folder, count()
        self.servers = [processes.server(kind, **settings) for kind in ("asgi", "wsgi")]
        self.workers = [processes.worker(CONCURRENCY, **settings) for _ in range(2)]
        self.paths, self.ended, self.ended_at, self.broken_requests = {}, {}, {}, count()

    def ask(self, question):
        """Takes the servers in turn, as a load balancer would, and passes over one that does not answer."""
        for server in self.servers[:: 1 if next(self.turns) % 2 else -1]:
            try:
                return question(server)
            except (OSError, HTTPException):
                next(self.broken_requests)
        sys.exit("No server answers.")

    def create(self, number):
        def start(server):  # A call that is repeated is another call, so it has another path.
            path = str(self.folder / f"{number}-{server.port}")
            self.paths[server.start("work", path=path, seconds=TOOL_SECONDS)] = path

        self.ask(start)

    def poll(self, id):
        if (task := self.ask(lambda server: server.get(id)))["status"] in FINAL:
            self.ended[id], self.ended_at[id] = task, time.monotonic()

    def kill_when(self, finished):
        until(lambda: len(self.ended) >= finished, MOST_SECONDS)
        self.ended_before_kill, self.created_before_kill = len(self.ended), len(self.paths)
        self.killed_at = time.monotonic()
        kill(self.workers[0])
        kill(self.servers[0].process)

    def run(self, total):
        deadline = time.monotonic() + MOST_SECONDS
        threading.Thread(target=self.kill_when, args=[total // 4], daemon=True).start()
        with ThreadPoolExecutor(CLIENTS) as clients:
            while len(self.ended) < total and time.monotonic() < deadline:
                list(clients.map(self.create, range(len(self.paths), min(total, len(self.paths) + total // 20 + 1))))
                list(clients.map(self.poll, [id for id in self.paths if id not in self.ended]))
                time.sleep(0.5)

    def passes(self, total):
        statuses = Counter(task["status"] for task in self.ended.values())
        completed = [id for id, task in self.ended.items() if task["status"] == "completed"]
        failed = [id for id, task in self.ended.items() if task["status"] == "failed"]
        lost = sum(self.servers[1].get(id) != task for id, task in self.ended.items())
        wrong = sum(text_of(self.ended[id]) != self.paths[id] for id in completed)
        twice = sum(len(runs(file.with_suffix(""))) > 1 for file in self.folder.glob("*.runs"))
        slowest = max((self.ended_at[id] - self.killed_at for id in failed), default=0)
        print(f"{len(self.ended)} of {total} tasks ended: {dict(statuses)}")
        print(f"At the kills, {self.created_before_kill} had been created and {self.ended_before_kill} had ended.")
        print(f"{next(self.broken_requests)} requests met the dead server, and went to the other one.")
        print(f"Results lost or changed: {lost}. Wrong results: {wrong}. Tools that ran twice: {twice}.")
        print(f"The last failure was seen {slowest:.1f} s after the kill.")
        unstored = sum(Path(self.paths[id]).exists() for id in failed)
        print(f"Killed between the tool's last line and the storing of its result: {unstored}.")
        return len(self.ended) == total and lost == wrong == twice == 0 and len(failed) <= CONCURRENCY and slowest < 30


if __name__ == "__main__":
    total = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with tempfile.TemporaryDirectory() as name, closing(RedisServer(name)) as redis, closing(Processes()) as processes:
        began, trial = time.monotonic(), Trial(Path(name), redis, processes)
        trial.run(total)
        print(f"It took {time.monotonic() - began:.0f} s.")
        sys.exit(0 if trial.passes(total) else 1)
