"""The messages that an AG-UI client has, and the events that add to them."""

from collections.abc import Iterator, Sequence

from ag_ui import core as ui

Events = Iterator[ui.BaseEvent]


class Messages:
    """It keeps a copy, because the protocol can take a message back only by sending all the others again."""

    def __init__(self, known: Sequence[ui.Message]) -> None:
        self._all = {message.id: message for message in known}
        self._open: dict[str, ui.AssistantMessage | ui.ReasoningMessage] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._all

    def add_task(self, id: str, text: str) -> Events:
        self._all[id] = ui.UserMessage(id=id, content=text)
        yield ui.TextMessageStartEvent(message_id=id, role="user")
        yield ui.TextMessageContentEvent(message_id=id, delta=text or "(an attachment)")
        yield ui.TextMessageEndEvent(message_id=id)

    def add_text(self, id: str, text: str, agent: str, subagent: str | None) -> Events:
        if id not in self._open:
            self._all[id] = self._open[id] = ui.AssistantMessage(id=id, name=agent, subagent_run_id=subagent)
            yield ui.TextMessageStartEvent(message_id=id, role="assistant", name=agent, subagent_run_id=subagent)
        message = self._open[id]
        message.content = (message.content or "") + text
        yield ui.TextMessageContentEvent(message_id=id, delta=text, subagent_run_id=message.subagent_run_id)

    def add_reasoning(self, id: str, text: str, subagent: str | None) -> Events:
        if id not in self._open:
            self._all[id] = self._open[id] = ui.ReasoningMessage(id=id, content="", subagent_run_id=subagent)
            yield ui.ReasoningStartEvent(message_id=id, subagent_run_id=subagent)
            yield ui.ReasoningMessageStartEvent(message_id=id, subagent_run_id=subagent)
        message = self._open[id]
        message.content = (message.content or "") + text
        yield ui.ReasoningMessageContentEvent(message_id=id, delta=text, subagent_run_id=message.subagent_run_id)

    def end(self, *ids: str) -> Events:
        for message in filter(None, [self._open.pop(id, None) for id in ids]):
            if isinstance(message, ui.ReasoningMessage):
                yield ui.ReasoningMessageEndEvent(message_id=message.id, subagent_run_id=message.subagent_run_id)
                yield ui.ReasoningEndEvent(message_id=message.id, subagent_run_id=message.subagent_run_id)
            else:
                yield ui.TextMessageEndEvent(message_id=message.id, subagent_run_id=message.subagent_run_id)

    def end_all(self) -> Events:
        return self.end(*self._open)

    def take_back(self, *ids: str) -> Events:
        yield from self.end(*ids)
        if gone := [message for id in ids if (message := self._all.pop(id, None))]:
            kept = list(self._all.values())
            # A client keeps all its reasoning unless the snapshot has some, so one is emptied instead.
            if not any(isinstance(each, ui.ReasoningMessage) for each in kept):
                kept += [each.model_copy(update={"content": ""}) for each in gone if each.role == "reasoning"][:1]
            yield ui.MessagesSnapshotEvent(messages=kept)

    def add_call(self, id: str, tool: str, arguments: str, subagent: str | None) -> Events:
        """A client gives a call that has no parent a message of its own, with the call's id."""
        call = ui.ToolCall(id=id, function=ui.FunctionCall(name=tool, arguments=arguments))
        self._all[id] = ui.AssistantMessage(id=id, tool_calls=[call], subagent_run_id=subagent)
        yield ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=tool, subagent_run_id=subagent)
        yield ui.ToolCallArgsEvent(tool_call_id=id, delta=arguments, subagent_run_id=subagent)
        yield ui.ToolCallEndEvent(tool_call_id=id, subagent_run_id=subagent)

    def add_result(self, call: str, text: str, is_error: bool, subagent: str | None) -> Events:
        id, metadata = f"{call}-result", {"covey": {"is_error": is_error}}
        self._all[id] = ui.ToolMessage(
            id=id, tool_call_id=call, content=text, subagent_run_id=subagent, metadata=metadata
        )
        yield ui.ToolCallResultEvent(
            message_id=id, tool_call_id=call, content=text, role="tool", subagent_run_id=subagent, metadata=metadata
        )
