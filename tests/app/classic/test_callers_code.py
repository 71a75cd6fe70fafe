"""A program's own functions and overrides work as they do under AutoGen."""

import asyncio
import threading
from typing import Annotated

import pytest

from covey import DefinitionError
from covey import classic as autogen
from covey.classic.tools import Depends
from support.classic import assistant, scripted, user


async def test_an_async_function_in_the_function_map_can_be_awaited():
    async def step():
        return 10

    async def add(x: int, y: Annotated[int, Depends(step)]) -> int:
        return x + y

    executor = user()
    executor.register_function({"mapped": executor.register_for_execution()(add)})
    assert await executor.function_map["add"](x=1) == 11
    assert await executor.function_map["mapped"](1) == 11


def test_a_subclass_may_keep_its_own_things_under_names_that_ag2_uses():
    class Researcher(autogen.AssistantAgent):
        def __init__(self):
            super().__init__("researcher", llm_config=scripted("Found it."))
            self.tools, self._tools, self.client = ["search"], ["fetch"], "a database's client"

        def run_code(self):
            return "its own"

    researcher = Researcher()
    researcher.register_for_llm(description="Nothing.")(lambda: None)
    researcher.reset()
    assert user().initiate_chat(researcher, message="Go.", max_turns=1).summary == "Found it."
    assert (researcher.tools, researcher._tools, researcher.client) == (["search"], ["fetch"], "a database's client")


def test_a_subclass_may_use_its_own_tools_and_client_before_it_calls_the_constructor():
    class Researcher(autogen.AssistantAgent):
        def __init__(self):
            self.tools, self.client = ["search"], "a database"
            super().__init__("researcher", f"Use {self.tools} on {self.client}.")

    assert Researcher().system_message == "Use ['search'] on a database."


def test_an_override_of_run_code_is_warned_of_where_code_is_run():
    own = type("Own", (autogen.UserProxyAgent,), {"run_code": print})
    with pytest.warns(UserWarning, match='"run_code" has no effect.*execute_code_blocks'):
        own("user", code_execution_config={"use_docker": False})


def test_another_client_is_asked_in_place_of_the_agents_own():
    agent = assistant("first")
    agent.client = autogen.OpenAIWrapper(**scripted("second"))
    assert agent.generate_reply([{"role": "user", "content": "Hi"}]) == "second"


@pytest.mark.parametrize(
    "terms", [{"is_termination_msg": lambda message: message["content"] == "DONE"}, {"max_consecutive_auto_reply": 3}]
)
def test_max_turns_are_all_taken_whatever_the_recipient_makes_of_its_own_reply(terms):
    def recipient():
        agent = autogen.ConversableAgent("recipient", human_input_mode="NEVER", **terms)
        agent.register_reply([autogen.Agent], lambda *arguments, **options: (True, "DONE"))
        return agent

    assert len(user().initiate_chat(recipient(), message="Go.", max_turns=6).chat_history) == 12
    response = user().run(recipient(), message="Go.", max_turns=6)
    response.process()
    assert len(response.messages) == (2 if "is_termination_msg" in terms else 8)


@pytest.mark.parametrize("method", ["_process_received_message", "_print_received_message"])
def test_an_override_that_shows_messages_runs_in_the_thread_that_started_the_chat(method):
    threads = []

    def show(self, *arguments):
        threads.append(threading.current_thread())
        getattr(autogen.UserProxyAgent, method)(self, *arguments)

    shown = type("Shown", (autogen.UserProxyAgent,), {method: show})
    person = shown("person", human_input_mode="NEVER", code_execution_config=False)
    person.initiate_chat(assistant("Hi"), message="Go.", max_turns=1)
    asyncio.run(person.a_initiate_chat(assistant("Hi"), message="Go.", max_turns=1))

    async def through_run():
        await (await person.a_run(assistant("Hi"), message="Go.", max_turns=1)).process()

    asyncio.run(through_run())
    assert threads[:2] == [threading.current_thread()] * 2
    assert len(threads) == 3


def test_a_budget_or_a_recipient_of_the_wrong_type_is_named():
    with pytest.raises(DefinitionError, match="budget must be a Budget"):
        user().initiate_chat(assistant("Hi"), message="Go.", budget=5)
    with pytest.raises(DefinitionError, match="budget must be a Budget"):
        asyncio.run(user().a_initiate_chat(assistant("Hi"), message="Go.", budget=5))
    with pytest.raises(DefinitionError, match="recipient must be"):
        user().initiate_chat("assistant", message="Go.")
