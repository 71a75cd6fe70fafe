"""The part of a classic agent that asks its model."""

from collections.abc import Sequence
from typing import Any, Literal

from covey.classic._client import OpenAIWrapper
from covey.classic._config_list import entered
from covey.classic._messaging import Agent
from covey.classic._records import Record, Said
from covey.classic._replies import PASS, Outcome
from covey.classic._session import in_thread
from covey.runtime._errors import DefinitionError

Config = dict[str, Any] | Literal[False] | None


class ModelAgent(Agent):
    def __init__(self, name: str, system_message: str, llm_config: Config, **options: Any) -> None:
        super().__init__(name, **options)
        self.system_message = system_message
        self._client: OpenAIWrapper | None = None
        self._registered: dict[tuple[str, str], Record] = {}
        """What the model is offered, by the key of `llm_config` and by name. It outlasts a new `llm_config`."""
        self.llm_config = next(reversed(entered.get()), None) if llm_config is None else llm_config

    @property
    def client(self) -> OpenAIWrapper | None:
        """What asks the model. A subclass may keep something else under this name, and the model is still asked."""
        # A subclass may read its own before the constructor has set `_client`.
        client: OpenAIWrapper | None = vars(self)["client"] if "client" in vars(self) else self._client  # noqa: SIM401
        return client

    @client.setter
    def client(self, value: Any) -> None:
        if isinstance(value, OpenAIWrapper):
            self._client = value
            vars(self).pop("client", None)
        else:
            vars(self)["client"] = value

    @property
    def llm_config(self) -> dict[str, Any] | Literal[False]:
        return self._client._config if self._client else False

    @llm_config.setter
    def llm_config(self, config: Config) -> None:
        if config is False or config is None:
            self._client = None
            return
        if not isinstance(config, dict):
            raise DefinitionError(f"llm_config must be an LLMConfig, a dict or False, not a {type(config).__name__}.")
        self._client = OpenAIWrapper._of(config)
        for (key, _), signature in list(self._registered.items()):
            self._update_signature(key, signature, is_remove=False)

    def update_system_message(self, system_message: str) -> None:
        self.system_message = system_message

    def update_tool_signature(self, tool_sig: str | Record, is_remove: bool) -> None:
        """Offer the model a tool, in place of any with the same name, or take one away."""
        self._update_signature("tools", tool_sig, is_remove)

    def update_function_signature(self, func_sig: str | Record, is_remove: bool = False) -> None:
        """`update_tool_signature` for the older `functions` of an `llm_config`."""
        self._update_signature("functions", func_sig, is_remove)

    def generate_oai_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        """The model's reply. `config` is a client to ask in place of the agent's own."""
        if not (client := config or self._client):
            return PASS
        system = [{"role": "system", "content": self.system_message}] if self.system_message else []
        return True, client._ask(self.name, [*system, *self._history(messages, sender)], with_tools=True)

    async def a_generate_oai_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        return await in_thread(self.name, lambda: self.generate_oai_reply(messages, sender, config))

    def get_actual_usage(self) -> dict[str, Any] | None:
        """Cost and tokens by model since the agent was made or reset, or None if there were none."""
        return self._client.actual_usage_summary if self._client else None

    def get_total_usage(self) -> dict[str, Any] | None:
        return self._client.total_usage_summary if self._client else None

    def print_usage_summary(self, mode: str | Sequence[str] = ("actual", "total")) -> None:
        print(f'Agent "{self.name}"' + (":" if self._client else " has no model, and so no cost."))
        if self._client:
            self._client.print_usage_summary(mode)

    def _history(self, messages: list[Record] | None, sender: Agent | None) -> list[Record]:
        return self.chat_messages[sender] if messages is None else messages

    def _ask_model(self, messages: list[Record]) -> Said:
        """Ask for text: no tool is offered."""
        assert self._client
        return self._client._ask(self.name, messages, with_tools=False)

    def _update_signature(self, key: str, signature: str | Record, is_remove: bool) -> None:
        if not (config := self.llm_config):
            raise DefinitionError(f'Agent "{self.name}" needs an llm_config to suggest calls.')
        name, offered = _name_in(signature), config.get(key) or []
        others = [each for each in offered if _name_in(each) != name]
        self._registered.pop((key, name), None)
        if is_remove:
            if len(others) == len(offered):
                raise DefinitionError(f'Agent "{self.name}" has no "{name}" among its {key}.')
        elif isinstance(signature, str):
            raise DefinitionError(f'To offer "{name}", give its whole signature and not only its name.')
        else:
            others.append(self._registered.setdefault((key, name), signature))
        config[key] = others  # A new list, as other agents may have been given the same one.


def _name_in(signature: str | Record) -> str:
    return signature if isinstance(signature, str) else str(signature.get("function", signature)["name"])
