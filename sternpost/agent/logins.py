"""The login and the CA for a server that this host downloads from."""

import json
import ssl
import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPResponse

from ..protocol import paths, rules
from ..protocol.codec import decode
from ..protocol.spec import Role
from .system import read_file

_OTHER_NAME = {"registry-1.docker.io": "docker.io"}  # in a chart's address, and in an image's name


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    ca: str = ""


def of(url: str, role: Role) -> Login:
    known = json.loads(read_file(paths.logins_file(role)) or "{}")
    server = rules.server_of(url)
    return decode(Login, known.get(server) or known.get(_OTHER_NAME.get(server), {}))


def open_url(url: str, role: Role) -> HTTPResponse:
    login, request, context = of(url, role), urllib.request.Request(url), None
    if login.password:  # not to where it may be redirected
        request.add_unredirected_header("Authorization", rules.basic(login.username, login.password))
    if login.ca:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many a company's CA lacks what this asks for
        context.load_verify_locations(cadata=login.ca)
    response: HTTPResponse = urllib.request.urlopen(request, timeout=30, context=context)
    return response
