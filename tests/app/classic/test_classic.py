"""What covey.classic does beyond AutoGen, or differently on purpose. test_parity.py has the rest."""

import asyncio
import sqlite3
import threading
from typing import Annotated

import numpy
import pytest

from covey import Agent, Budget, BudgetExceeded, Budgets, DefinitionError, Runs, Runtime
from covey import classic as autogen
from covey.code import Bubblewrap, SandboxUnavailable
from covey.testing import ScriptedModel
from support.classic import assistant, calls, scripted, texts, user
from support.sandboxes import require


def test_a_budget_stops_a_chat_and_the_history_stays():
    asker, talker = user(), assistant("more")
    with pytest.raises(BudgetExceeded, match="model_calls"):
        asker.initiate_chat(talker, message="Go.", budget=Budget(model_calls=2))
    assert [message["content"] for message in asker.chat_messages[talker]].count("more") == 2


@pytest.mark.parametrize("own", [None, Budget(model_calls=50)])
def test_a_nested_chat_draws_on_the_outer_budget(own):
    seen, asker, writer = [], user(), assistant("draft")
    asker.register_nested_chats([{"recipient": assistant("no", name="critic", seen=seen), "budget": own}], writer)
    with pytest.raises(BudgetExceeded):
        asker.initiate_chat(writer, message="Go.", budget=Budget(model_calls=4))
    assert len(seen) == 3


def test_a_chat_inside_a_function_can_have_a_tighter_budget():
    seen, asker, caller = [], user(), assistant(calls("consult"), "TERMINATE")

    def consult() -> str:
        try:
            user().initiate_chat(assistant("on", seen=seen), message="Go.", budget=Budget(model_calls=2))
        except BudgetExceeded:
            return "gave up"

    autogen.register_function(consult, caller=caller, executor=asker)
    assert texts(asker.initiate_chat(caller, message="Go."))[-2:] == ["gave up", "TERMINATE"]
    assert len(seen) == 2


def test_a_chat_inside_a_covey_tool_is_part_of_its_run():
    def consult() -> str:
        return user().initiate_chat(assistant("42"), message="Well?", max_turns=1).summary

    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else calls("consult"))
    result = Agent("outer", model=model, tools=[consult]).run_sync("Go.")
    assert (result.output, result.usage.model_calls) == ("42", 3)


def test_a_long_chat_does_not_overflow_the_stack():
    talker = autogen.AssistantAgent("talker", llm_config=scripted("more"), max_consecutive_auto_reply=1000)
    result = user(max_consecutive_auto_reply=299).initiate_chat(talker, message="Go.", silent=True)
    assert len(result.chat_history) == 600


def test_an_override_of_receive_hears_every_message_and_can_end_the_chat():
    class Listener(autogen.AssistantAgent):
        def receive(self, message, sender, request_reply=None, silent=False):
            heard.append(message)
            if len(heard) < 3:
                super().receive(message, sender, request_reply, silent)

    heard = []
    user(default_auto_reply="And?").initiate_chat(Listener("listener", llm_config=scripted("more")), message="Go.")
    assert heard == ["Go.", "And?", "And?"]


def test_code_is_a_tool_call_in_the_budget(tmp_path):
    asker = user(code_execution_config={"work_dir": tmp_path, "use_docker": False})
    with pytest.raises(BudgetExceeded, match="tool_calls"):
        asker.initiate_chat(assistant("```sh\necho ran >> log\n```"), message="Go.", budget=Budget(tool_calls=1))
    assert (tmp_path / "log").read_text() == "ran\n"


def test_a_function_is_described_by_its_annotations_and_its_array_is_sent_whole():
    def count(to: Annotated[int, "Where to stop"]):
        return numpy.arange(to)

    requests = []
    caller, executor = assistant(calls("count", to=2000), "TERMINATE", seen=requests), user()
    autogen.register_function(count, caller=caller, executor=executor, description="Count.")
    executor.initiate_chat(caller, message="go", silent=True)
    assert requests[0].tools[0].parameters["properties"]["to"]["description"] == "Where to stop"
    assert requests[1].messages[-1].text.strip("[]").split() == [str(number) for number in range(2000)]


def test_functions_run_in_the_programs_own_thread():
    database, asker, caller = (
        sqlite3.connect(":memory:"),
        user(),
        assistant(calls("query", sql="select 7"), "TERMINATE"),
    )
    asker.register_function({"query": lambda sql: database.execute(sql).fetchone()[0]})
    assert texts(asker.initiate_chat(caller, message="Go."))[2] == "7"
    database.close()


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_an_interruption_in_a_function_ends_the_chat_and_its_thread(error):
    def interrupt():
        raise error

    before = set(threading.enumerate())
    with pytest.raises(error):
        user(function_map={"interrupt": interrupt}).initiate_chat(assistant(calls("interrupt")), message="Go.")
    assert not [thread for thread in set(threading.enumerate()) - before if "portal" in thread.name]


async def test_an_async_chat_is_a_run_with_events_and_a_shared_budget():
    asker, caller = user(function_map={"ping": lambda: "pong"}), assistant(calls("ping"), "TERMINATE")
    async with Runtime() as rt:
        await asker.a_initiate_chat(caller, message="Go.", runtime=rt, budget=Budget(name="team", model_calls=9))
        [listed] = await Runs(rt).list(status="completed")
        events = [event async for event in (await Runs(rt).get(listed.id)).events()]
        assert (await Budgets(rt).get("team")).spent.model_calls == 2
    steps = [(event.type, event.agent) for event in events if event.type.endswith("_finished")]
    assert steps == [("model_finished", "assistant"), ("tool_finished", "user"), ("model_finished", "assistant")]


@pytest.mark.parametrize("how", ["cancel", "seconds"])
async def test_an_async_chat_ends_when_its_run_does(how):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def hang(request):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    slow = autogen.AssistantAgent("slow", llm_config={"model": ScriptedModel(hang)})
    budget = Budget(seconds=1) if how == "seconds" else None
    chat = asyncio.create_task(user().a_initiate_chat(slow, message="Go.", budget=budget))
    await started.wait()
    if how == "cancel":
        chat.cancel()
    with pytest.raises(asyncio.CancelledError if how == "cancel" else BudgetExceeded):
        await chat
    await stopped.wait()


async def test_async_overrides_are_used_in_async_chats():
    class Person(autogen.UserProxyAgent):
        async def a_get_human_input(self, prompt):
            return answers.pop(0)

    class Loud(autogen.AssistantAgent):
        async def a_generate_reply(self, messages=None, sender=None):
            return (await super().a_generate_reply(messages, sender)).upper()

    answers = ["again", "exit"]
    person = Person("person", code_execution_config=False)
    result = await person.a_initiate_chat(Loud("loud", llm_config=scripted("hi")), message="Go.")
    assert texts(result) == ["Go.", "HI", "again", "HI"]


async def test_a_blocking_call_from_an_async_reply_function_is_refused():
    async def reply(recipient, messages, sender, config):
        return True, assistant("x").generate_reply(messages)

    asker = user()
    asker.register_reply(autogen.Agent, reply)
    with pytest.raises(DefinitionError, match="a_generate_reply"):
        await asker.a_initiate_chat(assistant("hi"), message="Go.")


def test_a_person_can_decline_a_call(monkeypatch):
    answers, seen = ["Use invoice B.", "exit"], []
    monkeypatch.setattr("builtins.input", lambda prompt: answers.pop(0))
    person = user(human_input_mode="ALWAYS", function_map={"refund": lambda: pytest.fail("It ran.")})
    person.initiate_chat(assistant(calls("refund"), "Sorry.", seen=seen), message="Go.")
    assert seen[-1].messages[-1].role == "tool"
    assert "Use invoice B." in seen[-1].messages[-1].text


def test_the_forms_from_tutorials_are_accepted(tmp_path):
    seen = []
    runner = autogen.CodeExecutorAgent(
        "runner", code_executor=autogen.coding.LocalCommandLineCodeExecutor(work_dir=tmp_path)
    )
    chat = autogen.GroupChat([assistant("```python\nprint(6 * 7)\n```", name="coder"), runner], max_round=3)
    manager = autogen.GroupChatManager(
        chat,
        llm_config=scripted("coder", "runner", seen=seen),
        select_speaker_message_template="{agentlist}|{roles}|{messages}|{other}",
    )
    user().initiate_chat(manager, message="Keep {roles} as it is.")
    names, roles, messages, other = seen[0].messages[0].text.split("|")
    assert (names, messages, other) == ("['coder', 'runner']", "user: Keep {roles} as it is.", "{other}")
    assert roles.startswith("coder: ")
    assert chat.messages[-1]["content"] == "exitcode: 0 (execution succeeded)\nCode output: 42\n"


@pytest.mark.parametrize(
    ("said", "speaker"),
    [(" coder.", "Coder"), ("**Coder**", "Coder"), ("Next: Code\\_Reviewer", "Code_Reviewer"), ("No idea", "Planner")],
)
def test_the_selectors_answer_is_read_as_meant(said, speaker):
    chat = autogen.GroupChat([assistant("x", name=name) for name in ("Planner", "Coder", "Code_Reviewer")], max_round=2)
    user().initiate_chat(autogen.GroupChatManager(chat, llm_config=scripted(said)), message="Go.")
    assert chat.messages[-1]["name"] == speaker


@pytest.mark.parametrize("method", ["manual", "random"])
def test_a_person_or_chance_picks_among_those_allowed(method, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "2")
    a, b, c = (assistant("x", name=name) for name in "abc")
    chat = autogen.GroupChat([a, b, c], speaker_selection_method=method, allow_repeat_speaker=False, max_round=20)
    a.initiate_chat(autogen.GroupChatManager(chat), message="Go.")
    names = [message["name"] for message in chat.messages]
    assert len(names) == 20 and not any(map(str.__eq__, names, names[1:]))
    assert method == "random" or names[:4] == ["a", "c", "b", "c"]


def test_code_is_isolated_unless_use_docker_is_false(tmp_path, monkeypatch):
    require(Bubblewrap())
    monkeypatch.delenv("AUTOGEN_USE_DOCKER", raising=False)
    (tmp_path / "secret").write_text("private")
    code = [{"role": "user", "content": f"```sh\ncat {tmp_path}/secret\n```"}]
    assert "No such file" in user(code_execution_config={"work_dir": tmp_path / "work"}).generate_reply(code)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match="No sandbox"):
        user(code_execution_config={"work_dir": tmp_path / "work"}).generate_reply(code)
    with (
        autogen.coding.DockerCommandLineCodeExecutor(work_dir=tmp_path) as docker,
        pytest.raises(SandboxUnavailable, match="docker is not installed"),
    ):
        autogen.CodeExecutorAgent("runner", docker).generate_reply(code)


def test_code_is_saved_only_inside_the_work_folder_and_is_stopped_in_time(tmp_path):
    executor = autogen.coding.LocalCommandLineCodeExecutor(timeout=0.5, work_dir=tmp_path / "work")
    saved = executor.execute_code_blocks([autogen.coding.CodeBlock("# filename: ../out.py\npass", "python")])
    assert (saved.exit_code, (tmp_path / "out.py").exists()) == (1, False)
    slow = executor.execute_code_blocks([autogen.coding.CodeBlock("sleep 100", "sh")])
    assert (slow.exit_code, slow.output) == (124, "\nTimeout")


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: autogen.AssistantAgent("a", wrong=1),
        lambda: autogen.AssistantAgent("a", llm_config={"model": "m", "wrong": 1}),
        lambda: autogen.AssistantAgent("a", llm_config={"config_list": [{"model": "m", "wrong": 1}]}),
        lambda: autogen.AssistantAgent("a", llm_config={"model": "m", "api_type": "wrong"}),
        lambda: user(code_execution_config={"wrong": 1}),
        lambda: user(human_input_mode="wrong"),
        lambda: user().initiate_chat(user(), message="Go.", wrong=Budget(usd=1)),
        lambda: user().initiate_chat(user(), message="Go.", summary_method="wrong"),
        lambda: user().run(msg_to="wrong"),
        lambda: autogen.Cache({"wrong": 1}),
        lambda: autogen.AssistantAgent("a", llm_config={"model": "m", "response_format": "wrong"}),
        lambda: user().register_hook("wrong", print),
        lambda: autogen.GroupChat([user()], wrong=1),
        lambda: autogen.GroupChat([user()], speaker_selection_method="wrong"),
        lambda: autogen.GroupChatManager(autogen.GroupChat([user()]), wrong=1),
        lambda: autogen.coding.LocalCommandLineCodeExecutor(wrong=1),
    ],
)
def test_what_is_not_supported_is_refused_by_name(attempt):
    with pytest.raises((TypeError, DefinitionError), match="wrong"):
        attempt()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: user().initiate_chat(assistant("TERMINATE"), message="Go.", max_turn=1),
        lambda: user().initiate_chats([{"recipient": assistant("TERMINATE"), "message": "Go.", "max_turn": 1}]),
        lambda: user().register_nested_chats([{"recipient": user(), "max_turn": 1}], None),
    ],
)
def test_a_further_argument_that_nothing_reads_is_warned_of(attempt):
    with pytest.warns(UserWarning, match='"max_turn" has no effect.*Did you mean "max_turns"'):
        attempt()


def test_a_printed_reply_cannot_command_the_terminal(capsys):
    result = user().initiate_chat(assistant("clean \x1b[2J"), message="Hi", max_turns=1)
    assert "clean \ufffd[2J" in capsys.readouterr().out
    assert result.summary == "clean \x1b[2J"
