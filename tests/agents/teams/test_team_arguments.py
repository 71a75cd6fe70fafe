"""An argument means the same in every team that takes it."""

import pytest

from covey import Debate, DefinitionError, GroupChat, Human, Parallel, Pipeline, Review, Swarm
from support.scripts import says

a, b = says("a", "Answer: 1"), says("b", "Answer: 2")


@pytest.mark.parametrize("number", [0, 2.0, True, "2"])
@pytest.mark.parametrize(
    ("kind", "field"), [(Debate, "rounds"), (Review, "rounds"), (GroupChat, "max_turns"), (Parallel, "until")]
)
def test_a_count_is_a_whole_number_above_zero(kind, field, number):
    with pytest.raises(DefinitionError, match=f"has {field}="):
        kind([a, b], **{field: number})


@pytest.mark.parametrize("kind", [Swarm, GroupChat])
def test_a_member_that_is_chosen_by_name_is_listed_once(kind):
    with pytest.raises(DefinitionError, match='"a" as a member twice'):
        kind([a, b, a])


@pytest.mark.parametrize("kind", [Pipeline, GroupChat])
def test_somebody_must_take_turns(kind):
    with pytest.raises(DefinitionError, match="nobody to speak"):
        kind([Human(when="end")])


def test_what_comes_after_an_answer_is_checked_before_the_run():
    with pytest.raises(DefinitionError, match="after names"):
        Swarm([a, b], after=["b"])


async def test_a_member_can_stand_for_its_name():
    once = iter([b, None])
    teams = [
        Swarm([a, b], after=b),
        Swarm([a, b], after=lambda ctx: next(once)),
        GroupChat([a, b], select=lambda ctx: b, max_turns=1),
    ]
    assert [(await team.run("go")).last_agent for team in teams] == ["b", "b", "b"]
    assert (await Debate([a, b], rounds=1, weights={b: 2}).run("go")).output.answer == "2"
