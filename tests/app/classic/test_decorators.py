"""A registered function stays the program's own, as in AutoGen 0.2, and also serves as a tool, as in AG2."""

import functools
import inspect
import json
import pickle
from typing import Annotated

import pytest
from pydantic import BaseModel

import covey
from covey import classic as autogen
from covey.classic.tools import Depends, Tool, Toolkit
from support.classic import assistant, user


def result_of(executor, name, **arguments):
    return executor.execute_function({"name": name, "arguments": json.dumps(arguments)})[1]["content"]


def offered(agent):
    return {each["function"]["name"]: each["function"]["description"] for each in agent.llm_config["tools"]}


@user().register_for_execution(name="twice")
@assistant("Hi").register_for_llm(description="Doubles.")
def double(x: int = 1) -> int:
    return 2 * x


def test_a_decorated_function_is_pickled_by_its_name():
    assert inspect.isfunction(double)
    assert pickle.loads(pickle.dumps(double)) is double


def test_any_callable_comes_back_itself_and_is_what_the_function_map_holds():
    def plain(x: int, y: int = 1) -> int:
        return x + y

    async def awaited(x: int) -> int:
        return x + 1

    class Adder:
        name = "its own"

        def __call__(self, x: int) -> int:
            return x + 1

    adder = Adder()
    for each in (plain, awaited, functools.cache(plain), functools.partial(plain, y=1), adder, adder.__call__):
        executor = user()
        assert assistant("Hi").register_for_llm(name="next", description="Adds one.")(each) is each
        assert executor.register_for_execution("next")(each) is each
        assert executor.function_map == {"next": each}
        assert result_of(executor, "next", x="1") == "2"
    assert adder.name == "its own"


def test_a_built_in_function_without_a_signature_can_be_registered():
    executor = user()
    assert executor.register_for_execution()(dict) is dict
    assert result_of(executor, "dict", a=1) == "{'a': 1}"


def test_a_method_can_be_decorated_in_its_class():
    caller, executor = assistant("Hi"), user()

    class Shop:
        price = 3

        @caller.register_for_llm(name="cost", description="The cost.")
        def total(self, count: int) -> int:
            return self.price * count

    executor.register_for_execution()(Shop().total)
    assert caller.llm_config["tools"][0]["function"]["parameters"]["required"] == ["count"]
    assert (Shop().total(2), result_of(executor, "cost", count=2)) == (6, "6")


def test_the_function_map_gives_the_value_and_the_model_gets_text():
    class Price(BaseModel):
        amount: int

    executor = user(function_map={"nothing": lambda: None})

    @executor.register_for_execution()
    def price() -> Price:
        return Price(amount=2)

    assert executor.function_map["price"]() == Price(amount=2)
    assert executor.function_map["price"]._origin is price
    assert (result_of(executor, "price"), result_of(executor, "nothing")) == ('{"amount":2}', "None")
    executor.function_map["price"] = lambda: "replaced"
    assert result_of(executor, "price") == "replaced"


def test_the_programs_own_decorator_is_given_keywords():
    def add(x: int, y: int) -> int:
        return x + y

    executor = user()
    executor.register_for_execution()(functools.wraps(add)(lambda **keywords: add(**keywords)))
    assert result_of(executor, "add", x=1, y=2) == "3"


def test_a_decorators_name_and_description_stay_for_the_next_registration():
    first, second, executor = assistant("Hi"), assistant("Hi"), user()

    @executor.register_for_execution()
    @second.register_for_llm()
    @first.register_for_llm(name="convert", description="Converts.")
    def in_kroner(amount: int) -> int:
        """Not for a model."""
        return 10 * amount

    third = autogen.ConversableAgent("third", llm_config=assistant("Hi").llm_config, functions=[in_kroner])
    assert offered(first) == offered(second) == offered(third) == {"convert": "Converts."}
    assert result_of(executor, "convert", amount=2) == "20"


def test_an_executor_that_is_given_no_name_also_answers_to_the_functions_own():
    def add(x: int) -> int:
        return x + 1

    first, second, third = user(), user(), user(function_map={"add": lambda x: "another"})
    first.register_for_execution("alias")(add)
    assert list(first.function_map) == ["alias"]
    for each in first, third:
        each.register_for_execution()(add)
    autogen.register_function(add, caller=assistant("Hi"), executor=second, description="Adds one.")
    assert first.function_map == second.function_map == {"alias": add, "add": add}
    assert (result_of(first, "add", x="1"), result_of(third, "add", x=1)) == ("2", "another")


def test_register_function_leaves_no_name_on_the_function():
    def add(x: int) -> int:
        return x + 1

    caller, executor = assistant("Hi"), user()
    autogen.register_function(add, caller=caller, executor=executor, name="plus", description="One.")
    autogen.register_function(add, caller=caller, executor=executor, description="Two.")
    assert offered(caller) == {"plus": "One.", "add": "Two."}
    assert list(executor.function_map) == ["plus", "add"]


def test_a_decorated_function_serves_as_a_tool():
    caller, executor = assistant("Hi"), user()
    assert (double.name, double.description, double.func(2)) == ("twice", "Doubles.", 4)
    double.register_for_llm(caller)
    Toolkit([double]).register_for_execution(executor)
    assert caller.llm_config["tools"] == [double.tool_schema] == [Tool(func_or_tool=double).tool_schema]
    assert result_of(executor, "twice", x=4) == "8"
    caller.remove_tool_for_llm(double)
    assert caller.tools == []


def test_an_attribute_that_the_program_gave_a_function_is_kept():
    def ping() -> str:
        return "pong"

    ping.description = "mine"
    assistant("Hi").register_for_llm(description="For a model.")(ping)
    assert (ping.description, ping.name) == ("mine", "ping")


def test_a_function_with_a_dependency_becomes_a_tool_that_injects_it():
    @user().register_for_execution()
    def add(x: int, y: Annotated[int, Depends(10)]) -> int:
        return x + y

    assert isinstance(add, Tool)
    assert add(1) == 11


def test_a_covey_tool_keeps_its_cost():
    @covey.tool(cost=0.5)
    def search(query: str) -> str:
        """Searches."""
        return query.upper()

    caller, executor = assistant("Hi"), user()
    autogen.register_function(search, caller=caller, executor=executor)
    assert offered(caller) == {"search": "Searches."}
    assert result_of(executor, "search", query="a") == "A"
    call = {"id": "1", "function": {"name": "search", "arguments": '{"query": "a"}'}}
    with pytest.raises(covey.BudgetExceeded, match="usd"):
        caller.initiate_chat(executor, message={"tool_calls": [call]}, budget=covey.Budget(usd=0.1))
