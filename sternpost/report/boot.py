"""What instances boot from. It tells of a replacement where a nonce hides the revision."""

from ..config.base import SECRET
from ..protocol.boot import Record
from ..protocol.rules import revision
from ..protocol.spec import Spec
from .preview import UNKNOWN, State, Step, as_object
from .services import spec_of


def recorded_spec(state: State) -> Spec | None:
    text = str(state.inputs.get("content"))
    return spec_of(as_object(Record.parse(text).spec)) if text.count("\n") >= 2 else None


def has_new_revision(resources: list[Step]) -> bool | None:
    """From the changing resources of one node or pool. None if the preview does not show it."""
    answers: set[bool | None] = set()
    for step in resources:
        if step.type.endswith(":LaunchTemplate") and "userData" in step.changed_inputs:
            answers.add(None if step.new_state.inputs.get("userData") in (UNKNOWN, SECRET) else True)
        elif step.component == "WorkerPool" and step.short_name == "record":
            old, new = recorded_spec(step.old_state), recorded_spec(step.new_state)
            answers.add(revision(old, "") != revision(new, "") if old and new else None)
    return True if True in answers else None if None in answers else False
