"""A web app under concurrent clients: what recording costs in throughput, and whether it replays as identical.

python benchmarks/webapp.py [flask] [fastapi] [asyncpg] [django] [--requests 1000] [--clients 8] [--repeat 3]

The first two apps use SQLite and a second loopback service, and the other two PostgreSQL. All are gone at the replay.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import harness

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.services import started_postgres

APPS = ("flask", "fastapi", "asyncpg", "django")
TABLES = """
    drop table if exists prices, orders;
    create unlogged table orders (id serial primary key, item text, total int);
    create table prices as select 'item-' || n as item, 1 + n * 7 as price from generate_series(0, 49) n
"""
WARM_UP = 8


class Prices(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self) -> None:
        body = json.dumps({"price": random.randrange(1, 1000)}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


class PriceServer(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def price_service() -> Iterator[str]:
    with PriceServer(("127.0.0.1", 0), Prices) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def services(app: str) -> Iterator[Callable[[], AbstractContextManager[str]]]:
    """Give a function that readies what the app talks to for one run, and gives its address."""
    if app in APPS[:2]:
        yield price_service
        return
    import psycopg

    @contextmanager
    def emptied() -> Iterator[str]:
        with psycopg.connect(server.dsn) as connection:
            connection.execute(TABLES)
        yield server.dsn

    with started_postgres() as server:
        yield emptied


def post(port: int, path: str, count: int) -> int:
    """Make that many requests as one client, and add up the totals in the replies."""
    total = 0
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        for _ in range(count):
            body = json.dumps({"item": f"item-{random.randrange(50)}", "count": random.randrange(1, 9)})
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            if reply.status != 200:
                raise harness.Failed(f"{path} answered {reply.status}")
            total += json.load(reply).get("total", 0)
    return total


def serve(
    prefix: list[object], folder: Path, app: str, service: AbstractContextManager[str], requests: int, clients: int
) -> tuple[float, str]:
    """Run the app under load. Return its requests a second, and what it printed."""
    with service as address:
        command = [str(word) for word in (*prefix, sys.executable, f"shop_{app}.py", address)]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            try:
                first = server.stdout.readline()
                if not first:
                    raise harness.Failed(f"{' '.join(command)} did not start")
                port = int(first)
                total = post(port, "/orders", WARM_UP)
                shares = [len(range(n, requests, clients)) for n in range(clients)]
                began = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    total += sum(pool.map(lambda share: post(port, "/orders", share), shares))
                rate = requests / (time.perf_counter() - began)
                post(port, "/stop", 1)
                rest = server.communicate(timeout=300)[0]
            finally:
                server.terminate()
    (folder / "shop.db").unlink(missing_ok=True)
    if server.returncode or rest.split() != [str(requests + WARM_UP), str(total)]:
        raise harness.Failed(f"{app} exited {server.returncode} and printed {rest!r}; its clients paid {total}")
    return rate, first + rest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("apps", nargs="*", choices=APPS)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--repeat", type=int, default=5, help="rounds (default: %(default)s)")
    args = parser.parse_args()
    print(harness.machine())
    table = harness.Table("app", "plain, req/s", "recorded, req/s", "cost", "`inputs` cost", "stored, MB", "replay")
    all_identical = True
    for app in args.apps or APPS:
        with harness.scratch() as folder:
            shutil.copy(Path(__file__).with_name("programs") / f"shop_{app}.py", folder)
            recording = folder / "recording"
            record = [harness.REPLAYTRACE, "record", "-q", "--force", "-o", recording]
            plain, inputs, recorded = [], [], []
            with services(app) as service:
                for _ in range(args.repeat):
                    for prefix, rates in (([*record, "--detail", "inputs"], inputs), ([], plain), (record, recorded)):
                        rate, printed = serve(prefix, folder, app, service(), args.requests, args.clients)
                        rates.append(rate)
            try:
                identical = harness.run([harness.REPLAYTRACE, "replay", recording], folder).stdout == printed
            except harness.Failed as problem:
                identical = False
                print(problem, file=sys.stderr)
            all_identical &= identical and not (folder / "shop.db").exists()
            size = f"{harness.stored_bytes(recording) / 1e6:.1f}"
            verdict = "identical" if identical else "drifted"
            table.row(
                app,
                f"{median(plain):.0f}",
                f"{median(recorded):.0f}",
                f"{harness.ratio(plain, recorded):.2f}x",
                f"{harness.ratio(plain, inputs):.2f}x",
                size,
                verdict,
            )
    return int(not all_identical)


if __name__ == "__main__":
    sys.exit(main())
