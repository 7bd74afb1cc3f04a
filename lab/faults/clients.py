"""Clients that keep every acknowledgement. They share no code with the agent."""

import base64
import contextlib
import functools
import http.client
import itertools
import json
import ssl
import threading
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

_COMPACT_EVERY = 40


@dataclass(frozen=True)
class Write:
    number: int
    host: str
    began: float
    cluster: int
    revision: int


def value_of(number: int) -> bytes:
    return b"SOUND-%06d-VALUE" % number


def _b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Connection:
    def __init__(self, tls: ssl.SSLContext, address: str, port: int) -> None:
        self._http = http.client.HTTPSConnection(address, port, timeout=2, context=tls)

    def ask(self, path: str, body: object = None) -> Any:
        """None unless it answers with success."""
        try:
            self._http.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = self._http.getresponse()
            text = response.read()
            return json.loads(text) if response.status == 200 else None
        except (OSError, http.client.HTTPException, ValueError):
            self._http.close()
            return None


class Clients:
    def __init__(self, world: Path, compacts: bool) -> None:
        self._tls = ssl.create_default_context(cafile=world / "tls.crt")
        self._tls.load_cert_chain(world / "tls.crt", world / "tls.key")
        self._to = functools.cache(functools.partial(Connection, self._tls))  # for the main thread
        self._saved = world / "writes.json"
        earlier: Any = json.loads(self._saved.read_text()) if self._saved.exists() else [[], [], 1]
        self.writes = [Write(*one) for one in earlier[0]]
        self.voters: set[int] = set(earlier[1])  # the id of every member that was ever seen to vote
        self.is_paused, self._compacts, self._numbers = False, compacts, itertools.count(earlier[2])

    def save(self) -> None:
        self._saved.write_text(
            json.dumps([[*map(astuple, self.writes)], [*self.voters], next(self._numbers)])
        )

    def write_to(self, host: str, address: str) -> None:
        threading.Thread(target=self._write, args=(host, address), daemon=True).start()

    def _write(self, host: str, address: str) -> None:
        etcd = Connection(self._tls, address, 2379)
        for _ in range(5000):
            time.sleep(0.3)
            if self.is_paused:
                continue
            number, began = next(self._numbers), time.monotonic()
            put = {"key": _b64(b"/w/%d" % number), "value": _b64(value_of(number))}
            if not (answer := etcd.ask("/v3/kv/put", put)):
                time.sleep(0.3)
            else:
                header = {key: int(value) for key, value in answer["header"].items()}
                self.writes.append(Write(number, host, began, header["cluster_id"], header["revision"]))
                self.voters.add(header["member_id"])  # a learner takes no writes
                if self._compacts and number % _COMPACT_EVERY == 0:
                    etcd.ask("/v3/kv/compaction", {"revision": header["revision"]})

    def _read(self, address: str, port: int, path: str, body: object = None) -> Any:
        """Twice, as the connection may be to a process that has since ended."""
        return self._to(address, port).ask(path, body) or self._to(address, port).ask(path, body)

    def answer(self, address: str) -> dict[str, Any] | None:
        """What the member's agent tells `sternpost status`."""
        answer: dict[str, Any] | None = self._read(address, 2382, "/answer")
        return answer

    def members(self, address: str) -> list[dict[str, Any]]:
        answer = self._read(address, 2379, "/v3/cluster/member/list", {"linearizable": True})
        return list(answer["members"]) if answer else []

    def contents(self, address: str, prefix: bytes) -> dict[bytes, bytes] | None:
        span = {"key": _b64(prefix), "range_end": _b64(prefix[:-1] + b"0")}
        with contextlib.suppress(TypeError):
            answer = self._read(address, 2379, "/v3/kv/range", span)
            pairs = [(one["key"], one.get("value", "")) for one in dict(answer).get("kvs", [])]
            return {base64.b64decode(key): base64.b64decode(value) for key, value in pairs}
        return None
