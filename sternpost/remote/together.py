"""Work on several hosts at once. Unlike a thread pool's, it holds up neither Ctrl-C nor the exit."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

from ..protocol.errors import StepError
from .login import Login

T = TypeVar("T")
# Behind a bastion, sshd drops connections when more than ten are logging in.
_AT_ONCE = 8


def in_background(work: Callable[[Login], T], login: Login) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(login))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def on_all(logins: Iterable[Login], work: Callable[[Login], object]) -> dict[Login, str]:
    """Gives the hosts on which it failed, and why."""
    turns = threading.Semaphore(_AT_ONCE)

    def in_turn(login: Login) -> None:
        with turns:
            work(login)

    failures = {}
    for login, future in {login: in_background(in_turn, login) for login in dict.fromkeys(logins)}.items():
        try:
            future.result()
        except StepError as error:
            failures[login] = str(error)
    return failures
