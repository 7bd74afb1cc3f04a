"""The failures of a step, on either side."""


class StepError(Exception):
    """A failure that its text explains."""


class FinalError(StepError):
    """A failure that waiting will not cure."""
