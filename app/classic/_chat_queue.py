"""Queues of chats: in a row, side by side, and nested in a reply."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from covey.classic._chat import ChatResult, as_notes, check_further_arguments, reflect
from covey.classic._checks import one_of, only_keys
from covey.classic._records import Record, text_of
from covey.classic._session import in_session, in_thread, run_async
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.agents.core._budget import Budget
    from covey.classic._agent import ConversableAgent
    from covey.runtime._runtime import Runtime

Queue = Sequence[dict[str, Any]]

_EXCLUDED = "finished_chat_indexes_to_exclude_from_carryover"
_OF_THE_QUEUE = ("sender", "chat_id", _EXCLUDED)


def initiate_chats(chat_queue: Queue, *, budget: "Budget | None" = None) -> list[ChatResult]:
    """Hold chats in order under one budget. Each is given the summaries of those before it."""
    _require(chat_queue, "sender", "recipient")
    results: list[ChatResult] = []
    with in_session("chats", budget=budget):
        for chat in chat_queue:
            results.append(chat["sender"].initiate_chat(**_arguments(chat, enumerate(results))))
            results[-1].chat_id = chat.get("chat_id")
    return results


async def a_initiate_chats(
    chat_queue: Queue, *, budget: "Budget | None" = None, runtime: "Runtime | None" = None
) -> dict[Any, ChatResult]:
    """Hold chats side by side under one budget. Each waits for its `prerequisites`, and is given their summaries."""
    _require(chat_queue, "sender", "recipient")
    hold = partial(_side_by_side, _in_working_order(chat_queue))
    return await in_thread("chats", partial(run_async, hold), budget=budget, runtime=runtime)


async def _side_by_side(chats: Queue) -> dict[Any, ChatResult]:
    async def hold(chat: dict[str, Any]) -> ChatResult:
        earlier = [(each, await tasks[each]) for each in chat.pop("prerequisites", ())]
        result: ChatResult = await chat["sender"].a_initiate_chat(**_arguments(chat, earlier))
        result.chat_id = chat["chat_id"]
        return result

    tasks: dict[Any, asyncio.Task[ChatResult]] = {
        chat["chat_id"]: asyncio.create_task(hold({**chat})) for chat in chats
    }
    try:
        return dict(zip(tasks, await asyncio.gather(*tasks.values()), strict=True))
    finally:  # A task group would wrap the first error, which programs catch by its own class.
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)


def _in_working_order(chat_queue: Queue) -> Queue:
    _require(chat_queue, "chat_id")
    by_id = {chat["chat_id"]: chat for chat in chat_queue}
    if len(by_id) < len(chat_queue):
        raise DefinitionError('Each chat in the queue needs a "chat_id" of its own.')
    try:
        order = list(
            TopologicalSorter({key: chat.get("prerequisites", ()) for key, chat in by_id.items()}).static_order()
        )
    except CycleError as error:
        raise DefinitionError(f"The chats {error.args[1]} wait for each other. Remove a prerequisite.") from None
    if unknown := [key for key in order if key not in by_id]:
        raise DefinitionError(f"The prerequisite {unknown[0]!r} is not among the chats' ids, {list(by_id)}.")
    return [by_id[key] for key in order]


def _require(chat_queue: Queue, *keys: str) -> None:
    for chat in chat_queue:
        if missing := [key for key in keys if key not in chat]:
            raise DefinitionError(f'Each chat in the queue needs a "{missing[0]}".')


def _arguments(chat: dict[str, Any], earlier: Iterable[tuple[Any, ChatResult]]) -> dict[str, Any]:
    summaries = [result.summary for key, result in earlier if key not in chat.get(_EXCLUDED, ())]
    own = {key: value for key, value in chat.items() if key not in _OF_THE_QUEUE}
    return {**own, "carryover": [*as_notes(chat.get("carryover")), *summaries]}


def summary_from_nested_chats(
    chat_queue: Queue,
    agent: "ConversableAgent",
    messages: list[Record],
    sender: Any,
    config: Any,
    *,
    side_by_side: bool,
) -> tuple[bool, Any]:
    """Reply with the last summary of the queue. The first chat starts from the message received, unless it has one."""
    chats = []
    for index, chat in enumerate(map(dict, chat_queue)):
        message = chat.get("message")
        if callable(message):
            message = message(agent, messages, sender, config)
        if carryover := chat.pop("carryover_config", None):
            # The last two messages are the call that handed over to the nested chat, and its result.
            context = _carried_over(carryover, agent, chat["recipient"], messages[:-2])
            message = f"{message}\nContext:\n{context}" if message else f"Context:\n{context}"
        elif chat.get("message") is None and index == 0:
            message = messages[-1].get("content")
        if message:
            chats.append({**chat, "sender": chat.get("sender") or agent, "message": message})
    if not chats:
        return True, None
    if side_by_side:
        return True, run_async(partial(_side_by_side, _in_working_order(chats)))[chats[-1]["chat_id"]].summary
    return True, initiate_chats(chats)[-1].summary


def _carried_over(
    config: dict[str, Any], agent: "ConversableAgent", recipient: "ConversableAgent", messages: list[Record]
) -> str:
    method, arguments = config["summary_method"], config.get("summary_args") or {}
    if method == "reflection_with_llm":
        return reflect(recipient, messages, arguments)
    chosen = method(agent, messages, arguments) if callable(method) else messages if method == "all" else messages[-1:]
    if isinstance(chosen, str):
        return chosen
    return "\n".join(text_of(message) for message in chosen if message.get("content") is not None)


def check_nested(chat_queue: Queue, *, side_by_side: bool) -> None:
    """A nested chat may start only after much has been spent, so it is checked when it is registered."""
    _require(chat_queue, "recipient")
    if side_by_side:
        _in_working_order(chat_queue)
    for chat in chat_queue:
        known = (*_OF_THE_QUEUE, "budget", "carryover_config", *(["prerequisites"] if side_by_side else []))
        check_further_arguments({key: value for key, value in chat.items() if key not in known})
        if carryover := chat.get("carryover_config"):
            only_keys("carryover_config", carryover, ["summary_method", "summary_args"])
            if not callable(method := carryover.get("summary_method")):
                one_of("A carryover_config's summary_method", method, ["all", "last_msg", "reflection_with_llm"])
            if method == "reflection_with_llm" and not chat["recipient"].llm_config:
                raise DefinitionError('A carryover by "reflection_with_llm" needs an llm_config on the recipient.')
