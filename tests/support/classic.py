"""Classic agents with scripted models."""

from covey import classic as autogen
from covey.testing import Reply, ScriptedModel, ToolCall


def scripted(*replies, seen=None):
    """An llm_config whose model gives these replies, and then the last for ever."""
    left = list(replies)

    def respond(request):
        if seen is not None:
            seen.append(request)
        return left.pop(0) if len(left) > 1 else left[0]

    return {"model": ScriptedModel(respond)}


def assistant(*replies, name="assistant", **options):
    return autogen.AssistantAgent(name, llm_config=scripted(*replies, **options))


def user(**options):
    return autogen.UserProxyAgent("user", **{"human_input_mode": "NEVER", "code_execution_config": False, **options})


def texts(result):
    return [message["content"] for message in result.chat_history]


def calls(name, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])
