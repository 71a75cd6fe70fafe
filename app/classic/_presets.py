"""Agents that differ from `ConversableAgent` only in their defaults."""

from collections.abc import Callable
from typing import Any

from covey.classic._agent import ConversableAgent
from covey.classic._model_agent import Config
from covey.classic._records import Record, Said


class AssistantAgent(ConversableAgent):
    """A model that solves tasks, by writing code where that helps."""

    DEFAULT_SYSTEM_MESSAGE = """\
Work out the task that you are given. If it takes a calculation, a file or a fact that you lack, write a program.
Put it in one fenced block marked python or sh. It is run exactly as you wrote it and you are shown what it prints, \
so leave no blanks to fill, and print what you need to see. To keep it as a file, begin it with: # filename: NAME
If it fails, send all of it again, corrected. Do not guess at output that you have not seen.
Once the task is solved and the result is checked, give the answer and finish with the word TERMINATE."""
    DEFAULT_DESCRIPTION = "Solves tasks by reasoning, and by writing Python or shell code for another member to run."

    def __init__(
        self,
        name: str,
        system_message: str | None = DEFAULT_SYSTEM_MESSAGE,
        llm_config: Config = None,
        is_termination_msg: Callable[[Record], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: str = "NEVER",
        description: str | None = None,
        **options: Any,
    ) -> None:
        if description is None and system_message == self.DEFAULT_SYSTEM_MESSAGE:
            description = self.DEFAULT_DESCRIPTION
        super().__init__(
            name,
            system_message,
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode,
            llm_config=llm_config,
            description=description,
            **options,
        )


class UserProxyAgent(ConversableAgent):
    """Stands for a person: it asks them at every turn, and runs code when they let it answer by itself."""

    def __init__(
        self,
        name: str,
        is_termination_msg: Callable[[Record], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: str = "ALWAYS",
        function_map: dict[str, Callable[..., Any]] | None = None,
        code_execution_config: Config = None,
        default_auto_reply: Said | None = "",
        llm_config: Config = False,
        system_message: str | None = "",
        description: str | None = None,
        **options: Any,
    ) -> None:
        if description is None:
            description = "Runs the calls that others suggest." if human_input_mode == "NEVER" else "The user."
            description += "" if code_execution_config is False else " Runs fenced Python and shell code."
        super().__init__(
            name,
            system_message,
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode,
            function_map,
            {} if code_execution_config is None else code_execution_config,
            llm_config,
            default_auto_reply,
            description,
            **options,
        )


class CodeExecutorAgent(ConversableAgent):
    """Runs the code that it is sent, and asks no one."""

    def __init__(self, name: str, code_executor: Any, **options: Any) -> None:
        defaults: dict[str, Any] = {
            "human_input_mode": "NEVER",
            "description": "Runs fenced Python and shell code, and reports what it printed.",
            "default_auto_reply": "There was no code to run. Put it in a fenced block marked python or sh.",
        }
        super().__init__(name, code_execution_config={"executor": code_executor}, **{**defaults, **options})
