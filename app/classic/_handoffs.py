"""When an agent in a group chat hands off."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from covey.classic._checks import instance_of
from covey.classic._context_variables import ContextExpression, ContextStr, ContextVariables
from covey.classic._records import Record
from covey.classic._targets import TransitionTarget


class LLMCondition:
    """Tells a model when to hand off."""

    def get_prompt(self, agent: Any, messages: list[Record]) -> str:
        raise NotImplementedError(f"{type(self).__name__} must override get_prompt.")


@dataclass
class StringLLMCondition(LLMCondition):
    prompt: str

    def get_prompt(self, agent: Any, messages: list[Record]) -> str:
        return self.prompt


@dataclass
class ContextStrLLMCondition(LLMCondition):
    context_str: ContextStr

    def get_prompt(self, agent: Any, messages: list[Record]) -> str:
        return self.context_str.format(agent.context_variables)


class ContextCondition:
    """Decides on a handoff from the context variables alone."""

    def evaluate(self, context_variables: ContextVariables) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must override evaluate.")


@dataclass
class StringContextCondition(ContextCondition):
    variable_name: str

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return bool(context_variables.get(self.variable_name))


@dataclass
class ExpressionContextCondition(ContextCondition):
    expression: ContextExpression

    def evaluate(self, context_variables: ContextVariables) -> bool:
        return self.expression.evaluate(context_variables)


class AvailableCondition:
    """Decides whether a handoff is considered at all."""

    def is_available(self, agent: Any, messages: list[Record]) -> bool:
        raise NotImplementedError(f"{type(self).__name__} must override is_available.")


@dataclass
class StringAvailableCondition(AvailableCondition):
    context_variable: str

    def is_available(self, agent: Any, messages: list[Record]) -> bool:
        return bool(agent.context_variables.get(self.context_variable))


@dataclass
class ExpressionAvailableCondition(AvailableCondition):
    expression: ContextExpression

    def is_available(self, agent: Any, messages: list[Record]) -> bool:
        return self.expression.evaluate(agent.context_variables)


@dataclass(kw_only=True)
class _Rule:
    target: TransitionTarget
    available: AvailableCondition | None = None

    def __post_init__(self) -> None:
        instance_of("target", self.target, TransitionTarget)
        if self.available is not None:
            instance_of("available", self.available, AvailableCondition)

    def _is_available(self, agent: Any, messages: list[Record]) -> bool:
        return self.available is None or self.available.is_available(agent, messages)


@dataclass(kw_only=True)
class OnCondition(_Rule):
    """A handoff that the agent's model makes, by calling a function that `condition` describes."""

    condition: LLMCondition

    def __post_init__(self) -> None:
        super().__post_init__()
        instance_of("condition", self.condition, LLMCondition)


@dataclass(kw_only=True)
class OnContextCondition(_Rule):
    """A handoff that is made without a model if `condition` holds, or if there is none."""

    condition: ContextCondition | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.condition is not None:
            instance_of("condition", self.condition, ContextCondition)

    def _applies(self, agent: Any, messages: list[Record]) -> bool:
        if not self._is_available(agent, messages):
            return False
        return self.condition is None or self.condition.evaluate(agent.context_variables)


@dataclass(kw_only=True)
class Handoffs:
    """An agent's `context_conditions` apply before it replies, `llm_conditions` as it does, `after_works` after."""

    context_conditions: list[OnContextCondition] = field(default_factory=list)
    llm_conditions: list[OnCondition] = field(default_factory=list)
    after_works: list[OnContextCondition] = field(default_factory=list)

    def add(self, condition: OnCondition | OnContextCondition) -> Self:
        if isinstance(condition, OnCondition):
            return self.add_llm_condition(condition)
        return self.add_context_condition(condition)

    def add_many(self, conditions: Iterable[OnCondition | OnContextCondition]) -> Self:
        for condition in conditions:
            self.add(condition)
        return self

    def add_llm_condition(self, condition: OnCondition) -> Self:
        return self.add_llm_conditions([condition])

    def add_llm_conditions(self, conditions: Iterable[OnCondition]) -> Self:
        self.llm_conditions += [instance_of("A condition", each, OnCondition) for each in conditions]
        return self

    def add_context_condition(self, condition: OnContextCondition) -> Self:
        return self.add_context_conditions([condition])

    def add_context_conditions(self, conditions: Iterable[OnContextCondition]) -> Self:
        self.context_conditions += [instance_of("A condition", each, OnContextCondition) for each in conditions]
        return self

    def set_after_work(self, target: TransitionTarget) -> Self:
        """Replace all the after-work rules with one that always applies."""
        self.after_works = [OnContextCondition(target=target)]
        return self

    def add_after_work(self, condition: OnContextCondition) -> Self:
        """The rule without a condition stays last, and a new one replaces it."""
        rules = [*self.after_works, instance_of("An after-work rule", condition, OnContextCondition)]
        fallbacks = [rule for rule in rules if rule.condition is None]
        self.after_works = [*(rule for rule in rules if rule.condition is not None), *fallbacks[-1:]]
        return self

    def add_after_works(self, conditions: Iterable[OnContextCondition]) -> Self:
        """As in AutoGen, this drops an earlier rule without a condition, even if it brings none."""
        self.after_works = [rule for rule in self.after_works if rule.condition is not None]
        for condition in conditions:
            self.add_after_work(condition)
        return self

    def clear(self) -> Self:
        self.context_conditions, self.llm_conditions, self.after_works = [], [], []
        return self
