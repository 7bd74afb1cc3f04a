"""Questions to AWS whose failure is a mistake in the stack file or the account, and not in the program."""

import contextlib
from collections.abc import Iterator

import pulumi


@contextlib.contextmanager
def explained(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pulumi raises nothing more exact for a lookup that fails
        raise pulumi.RunError(f"{problem} ({' '.join(str(error).split())})") from None
