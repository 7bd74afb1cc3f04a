"""The local commands: steps that need any healthy host, or more than one, or that outlive their target.

Logins come in STERNPOST_LOGINS, and the rest as JSON on stdin, so that a preview can show it.
"""

import json
import os
import sys

from ..protocol.codec import decode, encode
from ..protocol.errors import FinalError, StepError
from ..protocol.progress import say, wait_for
from ..protocol.spec import Json
from . import arrival, ssh
from .login import Login


def arrive(logins: list[Login], given: Json) -> None:
    arrival.arrive(logins[0], given)
    if proxy := os.environ.get("STERNPOST_PROXY"):
        ssh.call(logins[0], "set-proxy", {"role": given["role"], "text": proxy})


def join_token(logins: list[Login], given: Json) -> str:
    worker, *control_planes = logins
    return (
        "" if ssh.call(worker, "worker-plan")["joined"] else str(ssh.call_any(control_planes, "admit", given))
    )


def roll_worker(logins: list[Login], given: Json) -> None:
    worker, *control_planes = logins
    plan = ssh.call(worker, "worker-plan")
    try:
        if plan["restarts"]:
            ssh.call_any(control_planes, "begin-worker", given | {"drain": plan["drain"]})
        ssh.call(worker, "worker-apply")
    finally:
        ssh.call_any(control_planes, "end-worker", given)


def replace_machine(logins: list[Login], given: Json) -> None:
    """The old instance answers until it is gone, and the new one only once it has its host key."""
    [login] = logins
    try:
        if not ssh.call(login, "replace-machine", given):
            return
    except ssh.UnreachableError as error:
        say(str(error))  # it may have ended before it could say so

    def has_arrived() -> bool:
        try:
            return bool(ssh.call(login, "replacement-arrived", given))
        except FinalError as error:  # until the new instance has set itself up
            raise StepError(str(error)) from None

    wait_for("the new instance to take its place", has_arrived, 1800, pause=3)


def main() -> None:
    step, given = sys.argv[1], json.load(sys.stdin)
    logins = decode(list[Login], json.loads(os.environ["STERNPOST_LOGINS"]))
    own = {
        "arrive": arrive,
        "join-token": join_token,
        "roll-worker": roll_worker,
        "replace-machine": replace_machine,
    }
    try:
        result = own[step](logins, given) if step in own else ssh.call_any(logins, step, given)
    except StepError as error:
        say(str(error))
        sys.exit(1)
    print(encode(result))


main()
