"""Cluster stops by a routing service that fails midway, then resume without paying twice.

The service is a mock on 127.0.0.1, which this script starts.
"""

import asyncio
import json
import random
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kmeans import FunctionError, KMeansFactory
from kmeans.distances import assume_symmetric, cached

TOWNS = [(0, 0), (40, 5), (15, 50)]


class RoutingServer(ThreadingHTTPServer):
    """Bills each answer, and returns the status 503 once its quota is spent."""

    request_queue_size = 64
    quota = 150

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), RoutingHandler)
        self.billed_routes: list[str] = []


class RoutingHandler(BaseHTTPRequestHandler):
    server: RoutingServer

    def do_GET(self) -> None:
        time.sleep(0.005)
        if len(self.server.billed_routes) >= self.server.quota:
            self.send_error(503)
            return
        self.server.billed_routes.append(self.path)
        x, y, other_x, other_y = map(int, self.path[1:].split(","))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(abs(x - other_x) + abs(y - other_y)).encode())

    def log_message(self, *_: object) -> None:
        pass


async def fetch_minutes(stop: tuple[int, int], depot: tuple[int, int]) -> float:
    """Request the travel time. A real client would use httpx or aiohttp."""
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(f"GET /{','.join(map(str, stop + depot))} HTTP/1.0\r\n\r\n".encode())
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    if b" 200 " not in head:
        raise ConnectionError(head.splitlines()[0].decode())
    return float(json.loads(body))


rng = random.Random(0)
stops = [(x + rng.randint(-5, 5), y + rng.randint(-5, 5)) for x, y in TOWNS for _ in range(10)]

with RoutingServer() as server, tempfile.TemporaryDirectory() as directory:
    server.handle_error = lambda *_: None  # A cancelled request closes its connection.
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    address = server.server_address
    distance = assume_symmetric(cached(fetch_minutes, Path(directory, "routes.sqlite")))
    model = KMeansFactory.medoids(distance, workers=8)
    try:
        model.fit(3, stops)
    except FunctionError as error:
        print(f"Failed after {len(server.billed_routes)} answers: {error.__cause__}")

    server.quota = 10_000
    result = model.fit(3, stops)
    total_count = len(server.billed_routes)
    print(f"Resumed: depots {sorted(result.centers)}, after {total_count} answers in all")

    model.fit(3, stops)
    print(f"A third run paid for {len(server.billed_routes) - total_count}")
    server.shutdown()
