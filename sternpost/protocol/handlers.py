"""Pairs steps with the functions that do them, so that mypy checks each against the table."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec

from .codec import decode
from .steps import Request, Response, Step

Context = ParamSpec("Context")


class Handlers(Generic[Context]):
    def __init__(self) -> None:
        self.steps: dict[str, Step[Any, Any]] = {}
        self._functions: dict[str, Callable[..., object]] = {}

    def add(
        self, step: Step[Request, Response], function: Callable[Concatenate[Request, Context], Response]
    ) -> None:
        self.steps[step.name], self._functions[step.name] = step, function

    def run(self, name: str, given: object, /, *context: Context.args, **more: Context.kwargs) -> object:
        return self._functions[name](decode(self.steps[name].request, given), *context, **more)
