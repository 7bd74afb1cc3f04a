"""Previews in which only the settings change, starting from those that the first release saved."""

import copy
import functools
import json
from pathlib import Path

from lab import saved
from sternpost.report.review import review

CLUSTER = "urn:pulumi:lab::sternpost::sternpost:index:Cluster"
HOSTS, AWS = "lab", "lab-aws"


@functools.cache
def first_release(stack):
    return saved.read(Path(__file__).parents[1] / "saved" / stack)["deployment"]["resources"]


def saved_inputs(stack, name):
    [found] = (one for one in first_release(stack) if one["urn"].endswith(f"::{stack}-{name}"))
    return copy.deepcopy(found["inputs"])


def settings(stack, changes):
    """Sets each dotted key. `...` deletes it, and so does None for a flag."""
    config = json.loads(saved_inputs(stack, "settings")["stdin"])
    for key, value in changes.items():
        *parents, last = key.split(".")
        block = config
        for parent in parents:
            block = block.setdefault(parent, {})
        block[last] = copy.deepcopy(value)
        if value is ... or (value is None and "extraArgs" in parents):
            del block[last]
    return config


def update(urn, parent, old, new):
    states = {"oldState": old, "newState": new}
    sides = {side: {"parent": parent, "inputs": inputs} for side, inputs in states.items() if inputs}
    return {"op": "update" if old else "create", "urn": urn, **sides}


def preview(after, before=None, stack=HOSTS, steps=()):
    old, new = ({"stdin": json.dumps(settings(stack, one))} for one in (before or {}, (before or {}) | after))
    step = update(f"{CLUSTER}$command:local:Command::lab-settings", f"{CLUSTER}::lab", old, new)
    return {"steps": [step, *steps], "changeSummary": {}}


def report_of(*args, **kwargs):
    return review(preview(*args, **kwargs))


def alarms(report):
    return [(one.subject, one.protection) for one in report.findings if one.protection]
