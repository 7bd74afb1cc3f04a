"""One HTTP request inside the cluster: direct, with a deadline, and with the certificates now on disk."""

import http.client
import ssl
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from .system import StepError


class UnreachableError(StepError):
    pass


@dataclass(frozen=True)
class Tls:
    ca: Path
    cert: Path | None = None
    key: Path | None = None

    def context(self, *, server: bool = False) -> ssl.SSLContext:
        changed = tuple(path.stat().st_mtime_ns for path in (self.ca, self.cert, self.key) if path)
        return _context(self, server, changed)


@lru_cache(maxsize=8)
def _context(tls: Tls, server: bool, _changed: tuple[int, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # your own CA may be an intermediate
    context.load_verify_locations(tls.ca)
    if tls.cert:
        context.load_cert_chain(tls.cert, tls.key)
    return context


def request(
    url: str,
    tls: Tls | None,
    body: str | None = None,
    timeout: float = 3,
    method: str = "",
    headers: dict[str, str] | None = None,
) -> tuple[int, str]:
    parts = urlsplit(url)
    try:
        connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=tls.context())
            if tls and parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=timeout)
        )
        try:
            target = f"{parts.path}?{parts.query}" if parts.query else parts.path
            connection.request(method or ("GET" if body is None else "POST"), target, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
    except (OSError, http.client.HTTPException) as error:
        raise UnreachableError(f"{parts.netloc} does not answer ({error})") from None
