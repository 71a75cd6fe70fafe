"""One agent suggests calls and another runs them."""

from typing import Annotated

import autogen

llm = {"config_list": [{"model": "tools"}], "temperature": 0, "cache_seed": None}
REPLIES = [
    [["add", {"a": 2, "b": 3}], ["describe", {"city": "Oslo"}]],
    [["describe", {"city": "Atlantis"}], ["missing", {}]],
    "TERMINATE",
]

assistant = autogen.AssistantAgent("assistant", "Use tools.", llm_config=llm)
user = autogen.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)


@user.register_for_execution()
@assistant.register_for_llm(description="Add two numbers.")
def add(a: Annotated[int, "The first"], b: int = 1) -> int:
    return a + b


def city_facts(city: str) -> dict:
    if city == "Atlantis":
        raise ValueError("no such city")
    return {"city": city, "coastal": True}


autogen.register_function(city_facts, caller=assistant, executor=user, name="describe", description="Facts.")
result = user.initiate_chat(assistant, message="Work.")
