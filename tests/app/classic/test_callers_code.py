"""A program's own functions and overrides work as they do under AutoGen."""

import asyncio
import copy
import functools
import inspect
import pickle
import threading
from typing import Annotated

import pytest

from covey import DefinitionError
from covey import classic as autogen
from covey.classic.tools import Depends
from support.classic import assistant, user


@user().register_for_execution()
def double(x: int = 1) -> int:
    return 2 * x


async def test_a_decorated_function_is_async_exactly_if_it_was():
    @user().register_for_execution()
    @assistant("Hi").register_for_llm(description="Adds one.")
    async def successor(x: int) -> int:
        return x + 1

    assert inspect.iscoroutinefunction(successor)
    assert not inspect.iscoroutinefunction(double)
    assert await successor(1) == 2


def test_a_decorated_function_keeps_its_attributes():
    @user().register_for_execution()
    @functools.cache
    def square(x: int) -> int:
        return x * x

    assert (square(2), square(2), square.cache_info().hits) == (4, 4, 1)
    assert double.__defaults__ == (1,)


def test_a_decorated_function_can_be_pickled_for_another_process():
    assert pickle.loads(pickle.dumps(double))(2) == 4
    assert copy.copy(double) is not double


async def test_an_async_function_in_the_function_map_can_be_awaited():
    async def step():
        return 10

    async def add(x: int, y: Annotated[int, Depends(step)]) -> int:
        return x + y

    executor = user()
    executor.register_function({"mapped": executor.register_for_execution()(add)})
    assert await executor.function_map["add"](x=1) == "11"
    assert await executor.function_map["mapped"](1) == 11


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
