"""Usage: from_python.py WORK [ADDRESS ARGUMENT]. Times one piece of work, and prints its figure."""

import json
import socket
import struct
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import qstate
import redis

JOB = {"name": "pay", "state": [{"name": "n", "key": "card", "value": "sum(n)"}]}
PIPELINED = 1000
CONNECTIONS = 4
BEAVA_PUSH = b"\x00\x10\x01"


def rate(count: int, work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def start() -> float:
    """In milliseconds."""
    began = time.perf_counter()
    with qstate.start(JOB) as node:
        node.post("pay", {"card": "c1", "n": 7})
        assert (entry := node.get("pay", "n", "c1")) and entry.value == 7
        return (time.perf_counter() - began) * 1000


def get(address: str, keys: str) -> float:
    client, cards = qstate.Client(address), {f"c{n:09}": n for n in range(int(keys))}
    client.submit(JOB)
    client.post("pay", ({"card": card, "n": n} for card, n in cards.items()))

    def read() -> None:
        for card, n in cards.items():
            assert (entry := client.get("pay", "n", card)) and entry.value == n

    return rate(len(cards), read)


def get_valkey(address: str, keys: str) -> float:
    client, cards = redis.from_url(f"redis://{address}"), {f"c{n:09}": n for n in range(int(keys))}
    client.mset(cards)

    def read() -> None:
        for card, n in cards.items():
            assert int(client.get(card) or -1) == n

    return rate(len(cards), read)


def post(address: str, file: str) -> float:
    client, rows = qstate.Client(address), json.loads(Path(file).read_bytes())
    return rate(len(rows), lambda: client.post("pay", rows))


def post_beava(address: str, file: str) -> float:
    """Its own client waits for each event's answer. This sends the same frames, many at a time."""
    rows, (host, port) = json.loads(Path(file).read_bytes()), address.split(":")
    encode = json.JSONEncoder(separators=(",", ":")).encode

    def push(number: int) -> None:
        connection = socket.create_connection((host, int(port)), timeout=60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = connection.makefile("rb")
        for first in range(number * PIPELINED, len(rows), CONNECTIONS * PIPELINED):
            batch = rows[first : first + PIPELINED]
            bodies = [encode({"event": "Payment", "body": it}).encode() for it in batch]
            connection.sendall(
                b"".join(struct.pack(">I", len(it) + 3) + BEAVA_PUSH + it for it in bodies)
            )
            for _ in batch:
                assert answers.read(int.from_bytes(answers.read(4), "big")).startswith(BEAVA_PUSH)

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return rate(len(rows), lambda: list(threads.map(push, range(CONNECTIONS))))


WORK: dict[str, Callable[..., float]] = {
    "start": start,
    "get": get,
    "get-valkey": get_valkey,
    "post": post,
    "post-beava": post_beava,
}

if __name__ == "__main__":
    print(WORK[sys.argv[1]](*sys.argv[2:]))
