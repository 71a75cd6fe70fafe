"""Stacked decorators, the schemas of parameters, results that are not text, and arguments that no model sees."""

from typing import Annotated, Literal

import autogen
from autogen.tools import Tool, tool
from autogen.tools.dependency_injection import BaseContext, ChatContext, Depends
from pydantic import BaseModel, Field

llm = {"config_list": [{"model": "tool_forms"}], "temperature": 0, "cache_seed": None}
REPLIES = [
    [["convert", {"price": {"amount": 2, "unit": "EUR"}}], ["basket", {}], ["nothing", {}], ["silent", {}]],
    [["balance", {"month": 3}], ["shout", {"words": ["a", "b"]}], ["given", {"x": 1}]],
    "TERMINATE",
]

assistant = autogen.AssistantAgent("assistant", "Use tools.", llm_config=llm)
user = autogen.UserProxyAgent(
    "user", human_input_mode="NEVER", code_execution_config=False, function_map={"silent": lambda: ""}
)


class Price(BaseModel):
    amount: float = Field(ge=0, description="How much")
    unit: Literal["EUR", "NOK"] = "EUR"


class Account(BaseContext, BaseModel):
    owner: str


@user.register_for_execution()
@assistant.register_for_llm(name="convert", description="Convert a price.")
def in_kroner(price: Annotated[Price, "What to convert"], rate: float | None = None, note="") -> Price:
    return Price(amount=price.amount * (rate or 10), unit="NOK")


@user.register_for_execution()
@assistant.register_for_llm()
def basket() -> dict:
    """What is in the basket."""
    return {"milk": Price(amount=1), "paid": False, "tags": ("é", None)}


@user.register_for_execution()
@assistant.register_for_llm(description="Nothing.")
def nothing() -> None:
    return None


@user.register_for_execution()
@assistant.register_for_llm(description="The balance.")
def balance(
    account: Annotated[Account, Depends(Account(owner="Ann"))],
    month: int,
    pin: Annotated[str, Depends(lambda: "1234")],
    chat: ChatContext,
) -> str:
    return f"{account.owner} {month} {pin} {len(chat.chat_messages[assistant])}"


@tool(description="Shout.")
async def shout(words: list[str]) -> str:
    return " ".join(words).upper()


def plus_one(x: int) -> int:
    return x + 1


schema = {"type": "object", "properties": {"x": {"type": "integer", "minimum": 0}}}
for each in (shout, Tool(name="given", description="By hand.", func_or_tool=plus_one, parameters_json_schema=schema)):
    each.register_for_llm(assistant)
    each.register_for_execution(user)
result = user.initiate_chat(assistant, message="Work.")
offered = assistant.llm_config["tools"]
runnable = sorted(set(user.function_map) - {"in_kroner"})  # Covey also answers to a renamed function's own name.
