"""The errors of agents and runs."""

from covey.runtime._errors import CoveyError, DefinitionChanged


class ToolError(CoveyError):
    """Raise this in a tool to tell the model, in exactly these words, what went wrong."""


class OutputError(CoveyError):
    """The model's answer was not usable, though it was told why and asked again."""


class ConversationBusy(CoveyError):
    """The conversation has an active run, and the new one was not to wait for it."""


class RunWaiting(CoveyError):
    """The run has no output yet: it waits for a person, a signal or a time."""


class RunCancelled(CoveyError):
    """The run was cancelled, which is why its result has no `output`.

    It is the `error` of that result, and reading `output` raises it.
    """


class RunInterrupted(CoveyError):
    """The runtime closed before the run ended. On a shared store the run can be resumed."""


def changed_in_replay(difference: str) -> DefinitionChanged:
    """The error for code that no longer fits its records. It is marked `in_replay`, so its run is left as it was."""
    error = DefinitionChanged(f"{difference} Resume it with the code that started it, or cancel it.")
    vars(error)["in_replay"] = True
    return error
