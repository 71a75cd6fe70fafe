"""The agent that runs a classic group chat."""

import copy
import json
import sys
from collections.abc import Callable
from typing import Any

from covey.classic._agent import ConversableAgent
from covey.classic._events import GroupChatRunChatEvent, TerminationEvent
from covey.classic._group_chat import GroupChat, NoEligibleSpeaker
from covey.classic._messaging import Agent
from covey.classic._records import Record, text_of
from covey.classic._replies import END, Outcome
from covey.classic._session import preferring_async
from covey.classic._streams import announce, announce_text
from covey.runtime._errors import DefinitionError


class GroupChatManager(ConversableAgent):
    """Answers a message by passing it, and then each speaker's reply, to every member.

    A `select_speaker_message_template` given here is set on the group chat.
    """

    def __init__(
        self,
        groupchat: GroupChat,
        name: str = "chat_manager",
        max_consecutive_auto_reply: int | None = sys.maxsize,
        human_input_mode: str = "NEVER",
        system_message: str | None = "You chair a group chat.",
        silent: bool | None = None,
        *,
        select_speaker_message_template: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            name,
            system_message,
            max_consecutive_auto_reply=max_consecutive_auto_reply,
            human_input_mode=human_input_mode,
            **options,
        )
        self.groupchat, self._hides_replies = groupchat, bool(silent)
        self.last_speaker: ConversableAgent | None = None
        if select_speaker_message_template is not None:
            groupchat.select_speaker_message_template = select_speaker_message_template
        self.register_reply(Agent, GroupChatManager.run_chat)

    def run_chat(self, messages: list[Record] | None = None, sender: Any = None, config: Any = None) -> Outcome:
        chat, speaker, message = self.groupchat, sender, self._history(messages, sender)[-1]
        if chat.send_introductions:
            self._tell_all(chat.introductions_msg())
        for round_ in range(1, chat.max_round + 1):
            self.last_speaker = speaker
            chat.append(message, speaker)
            self._tell_all(message, but=speaker)
            if self._is_termination_msg(message):
                return self._end("The manager got a termination message.")
            if round_ == chat.max_round:
                break
            try:
                speaker = chat.select_speaker(speaker, self)
                if not self._hides_replies:
                    announce(GroupChatRunChatEvent(speaker=speaker.name))
                reply = preferring_async(speaker, "generate_reply")(sender=self)
            except NoEligibleSpeaker as reason:
                return self._end(str(reason))
            except KeyboardInterrupt:
                if (speaker := chat.agent_by_name(chat.admin_name)) is None:
                    raise
                reply = speaker.generate_reply(sender=self)
            if reply is None:
                return self._end(f'"{speaker.name}" gave no reply.')
            if chat.enable_clear_history and isinstance(reply, dict):
                reply = self._after_clearing(reply)
            preferring_async(speaker, "send")(reply, self, request_reply=False, silent=self._hides_replies)
            message = self.chat_messages[speaker][-1]
        return self._end(f"The chat has had its {chat.max_round} rounds.")

    def resume(
        self,
        messages: list[Record] | str,
        remove_termination_string: str | Callable[[str], str] | None = None,
        silent: bool | None = False,
    ) -> tuple[ConversableAgent, Record]:
        """Give the group an earlier chat, as a list or as JSON, all but its last message.

        Returns its author and that message, to go on with `initiate_chat(manager, message=..., clear_history=False)`.
        """
        chat = self.groupchat
        earlier = self.messages_from_string(messages) if isinstance(messages, str) else copy.deepcopy(messages)
        if not (earlier and isinstance(earlier, list) and all(isinstance(message, dict) for message in earlier)):
            raise DefinitionError("resume needs a list of one or more messages, or such a list as JSON.")
        for message in earlier:
            name = message.setdefault("name", self.name)
            if name not in (*chat.agent_names, chat.admin_name, self.name) and message.get("role") != "function":
                raise DefinitionError(f'A message is from "{name}", who is not one of {chat.agent_names}.')
        for agent in (*chat.agents, self):
            agent.clear_history()
        chat.reset()
        chat.send_introductions = False
        for message in earlier[:-1]:
            author = chat.agent_by_name(message["name"])
            for agent in chat.agents:
                sender, recipient = (agent, self) if agent is author else (self, agent)
                sender.send(message, recipient, request_reply=False, silent=True)
            if author:
                chat.append(message, author)
            else:
                chat.messages.append(message)
        last, remove = earlier[-1], remove_termination_string
        if remove and last.get("content"):
            last["content"] = remove(text_of(last)) if callable(remove) else text_of(last).replace(remove, "")
        if not silent:
            announce_text(f"The chat resumes after {len(earlier)} messages, the last from {last['name']}.")
        return chat.agent_by_name(last["name"]) or self, last

    async def a_resume(self, *arguments: Any, **options: Any) -> tuple[ConversableAgent, Record]:
        return self.resume(*arguments, **options)

    def messages_to_string(self, messages: list[Record]) -> str:
        return json.dumps(messages)

    def messages_from_string(self, message_string: str) -> list[Record]:
        try:
            messages: list[Record] = json.loads(message_string)
        except ValueError as error:
            raise DefinitionError(f"The messages are not valid JSON: {error}") from None
        return messages

    def chat_messages_for_summary(self, agent: Agent) -> list[Record]:
        return self.groupchat.messages

    def reset(self) -> None:
        super().reset()
        self.groupchat.reset()

    def _end(self, reason: str) -> Outcome:
        announce(TerminationEvent(termination_reason=reason))
        return END

    def _after_clearing(self, reply: Record) -> Record:
        """Obey "clear history [AGENT] [NUMBER TO KEEP]" in a reply, and return the reply without it."""
        chat, words = self.groupchat, text_of(reply).split()
        plain = [word.rstrip(".,;:!") for word in words]
        starts = [at for at in range(len(words)) if " ".join(plain[at : at + 2]).lower() == "clear history"]
        if not starts:
            return reply
        end, only, keep = starts[-1] + 2, None, 0
        for word in plain[end : end + 2]:
            if word.isdecimal():
                keep = int(word)
            elif word in chat.agent_names:
                only = chat.agent_by_name(word)
            else:
                break
            end += 1
        if "tool_responses" in reply:
            keep = keep or 1  # The results need their call.
        for agent in [only] if only else chat.agents:
            agent.clear_history(nr_messages_to_preserve=keep)
        if not only:
            del chat.messages[: max(len(chat.messages) - keep, 0)]
        return {**reply, "content": " ".join(words[: starts[-1]] + words[end:])}

    def _tell_all(self, message: Record | str, but: Agent | None = None) -> None:
        for agent in self.groupchat.agents:
            if agent is not but:
                preferring_async(self, "send")(message, agent, request_reply=False, silent=True)

    def _prepare_chat(self, peer: ConversableAgent, clear_history: bool, *, reply_at_receive: bool) -> None:
        super()._prepare_chat(peer, clear_history, reply_at_receive=reply_at_receive)
        if clear_history:
            self.groupchat.reset()
        for agent in self.groupchat.agents:
            if agent is not peer:
                # Only the member's side: a member that is a manager prepares its own group in turn.
                agent._prepare_chat(self, clear_history, reply_at_receive=reply_at_receive)
