import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Block,
    Budget,
    DefinitionChanged,
    DefinitionError,
    Human,
    Mentorship,
    ModelError,
    OutputError,
    Pipeline,
    Review,
    Runtime,
    TextDelta,
)
from covey.testing import ScriptedModel
from support.scripts import Listener, says


def is_right(ctx, answer):
    return None if answer == "4" else f"{answer} is wrong."


async def test_a_writer_revises_until_the_check_passes_and_only_that_draft_is_streamed():
    writer = Listener(["5", "4"])
    async with Review([Agent("writer", model=writer)], check=is_right).stream("2+2?") as run:
        shown = [event.text async for event in run if isinstance(event, TextDelta) and event.for_user]
    assert (run.result.output, shown) == ("4", ["4"])
    assert [message.text for message in run.result.messages] == ["2+2?", "5", "5 is wrong.", "4"]
    assert writer.heard[1][-1].text == "5 is wrong."


async def test_a_critic_reads_only_drafts_that_pass_the_check_in_code():
    critic = Listener(["Not approved: say it again.", "**Approved.**"])
    team = Review(
        [Agent("writer", model=ScriptedModel(["5", "4", "4"])), Agent("critic", model=critic)], check=is_right
    )
    result = await team.run("2+2?")
    assert (result.output, result.last_agent, len(critic.heard)) == ("4", "writer", 2)


@pytest.mark.parametrize(
    ("verdict", "passes"),
    [
        ("APPROVED", True),
        ("Looks right.\nAPPROVED", True),
        ("NOT APPROVED", False),
        ("Approved? No.", False),
        ('{"approved": false}', False),
        ("**Approved:** no. It is too long.", False),
        ("Approved: no changes needed.", True),
        ("", False),
    ],
)
async def test_only_a_plain_approval_passes(verdict, passes):
    result = await Review([says("writer", "draft"), says("critic", verdict)], rounds=1).run("go")
    assert (result.status == "completed") is passes


async def test_a_draft_that_never_passes_is_not_given_as_the_answer():
    result = await Review([says("writer", "5")], check=is_right, rounds=2).run("2+2?")
    with pytest.raises(OutputError, match=r"2 rounds.*5 is wrong"):
        _ = result.output
    assert [message.text for message in result.messages].count("5") == 2


async def test_resuming_a_review_that_gave_up_allows_as_many_rounds_again(store_url):
    writer = Listener(["1", "2", "3", "5", "4"])
    team = Review([Agent("writer", model=writer)], check=is_right, rounds=2)
    async with Runtime(store=store_url) as rt:
        first = await team.run("2+2?", runtime=rt)
        second = await team.resume(first.id, runtime=rt)
        third = await team.resume(first.id, runtime=rt)
    assert [(each.status, each.usage.model_calls) for each in (first, second)] == [("failed", 2), ("failed", 4)]
    assert (third.output, writer.heard[2][-1].text) == ("4", "2 is wrong.")


async def test_waiting_for_a_person_earns_no_more_rounds():
    team = Review([says("writer", "draft")], check=Human("editor"), rounds=2)
    async with Runtime() as rt:
        result = await team.run("go", runtime=rt)
        for _ in range(2):
            result = await team.resume(result.id, runtime=rt, answers={result.pending[0].id: "Too dull."})
    assert (result.status, result.usage.model_calls) == ("failed", 2)


async def test_a_person_can_be_the_critic():
    prompts = []
    editor = Human("editor", ask=lambda question: prompts.append(question.prompt) or "approved")
    assert (await Review([says("writer", "the draft"), editor]).run("go")).output == "the draft"
    assert "the draft" in prompts[0]


async def test_the_mentor_is_not_asked_when_the_student_is_right():
    mentor = Listener([])
    result = await Mentorship([says("student", "4"), Agent("mentor", model=mentor)], check=is_right).run("2+2?")
    assert (result.output, result.last_agent, mentor.heard) == ("4", "student", [])


@pytest.mark.parametrize("check", [is_right, says("examiner", "5 is wrong.")])
async def test_the_mentor_corrects_the_student_and_the_lesson_is_given_once(check):
    lessons, mentor = [], Listener(["4"])

    async def on_lesson(ctx, *lesson):
        lessons.append(lesson)

    pair = Mentorship([says("student", "5"), Agent("mentor", model=mentor)], check=check, on_lesson=on_lesson)
    team = Pipeline([pair, Human()])
    async with Runtime() as rt:
        waiting = await team.run("2+2?", runtime=rt)
        await team.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: "thanks"})
    assert lessons == [("2+2?", "5", "4")]
    assert "5 is wrong." in mentor.heard[0][-1].text


async def test_a_student_that_failed_is_not_tried_again_on_resume():
    student = Agent("student", model=ScriptedModel([ModelError("down"), "4"]))
    team = Mentorship([student, says("mentor", "four")], check=is_right)
    async with Runtime() as rt:
        first = await team.run("2+2?", runtime=rt, budget=Budget(model_calls=1))
        result = await team.resume(first.id, runtime=rt, budget=Budget(model_calls=5))
    assert (first.status, result.output) == ("exhausted", "four")


def test_a_mistake_in_the_definition_names_its_fix():
    with pytest.raises(DefinitionError, match="needs a check"):
        Review([says("writer", "x")])
    with pytest.raises(DefinitionError, match="the student and the mentor"):
        Mentorship([says("student", "x")], check=is_right)


@pytest.mark.parametrize(("result", "status"), [([], "completed"), (["Too long."], "failed"), (Block(""), "failed")])
async def test_a_check_can_list_its_faults_or_block(result, status):
    assert (await Review([says("writer", "4")], check=lambda ctx, draft: result).run("2+2?")).status == status


class Grade(BaseModel):
    score: int
    advice: str = ""
    approved: bool = True


def good_enough(ctx, grade):
    return grade.score >= 8 or grade.advice


def graded(*grades, **options):
    writer, critic = Listener(lambda request: f"draft {len(writer.heard)}"), Listener(grades)
    members = [Agent("writer", model=writer), Agent("critic", model=critic, output=Grade)]
    return Review(members, **options), writer, critic


async def test_a_function_reads_a_typed_verdict_and_says_what_the_writer_is_told():
    team, writer, critic = graded(
        Grade(score=3, advice="Add a source."), Grade(score=9, approved=False), verdict=good_enough
    )
    assert (await team.run("Write.")).output == "draft 2"
    assert (writer.heard[1][-1].name, writer.heard[1][-1].text) == ("critic", "Add a source.")
    assert "APPROVED" not in critic.heard[0][-1].text


@pytest.mark.parametrize("verdict", [good_enough, lambda ctx, grade: grade.score >= 8])
async def test_a_refusal_with_no_words_sends_back_the_whole_verdict(verdict):
    team, writer, _ = graded(Grade(score=3), Grade(score=9), verdict=verdict)
    assert (await team.run("Write.")).output == "draft 2"
    assert '"score":3' in writer.heard[1][-1].text


async def test_a_verdict_is_read_once_however_often_the_run_resumes():
    read = []

    async def verdict(ctx, grade):
        read.append(grade.score)
        return None if grade.score > 5 else Block("Too weak.")

    team, _, _ = graded(Grade(score=1), Grade(score=6), verdict=verdict, rounds=1)
    async with Runtime() as rt:
        failed = await team.run("Write.", runtime=rt)
        with pytest.raises(DefinitionChanged, match="verdict function"):
            await Review(team.members).resume(failed.id, runtime=rt)
        result = await team.resume(failed.id, runtime=rt)
    assert ("Too weak." in str(failed.error), result.output, read) == (True, "draft 2", [1, 6])


def test_a_verdict_is_a_function_and_needs_a_critic():
    with pytest.raises(DefinitionError, match="Give a function"):
        graded(verdict="approved")
    with pytest.raises(DefinitionError, match="no critic"):
        Review([says("writer", "4")], check=is_right, verdict=good_enough)
