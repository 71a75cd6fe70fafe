"""Whatever starts a classic chat, its model calls, functions and code are steps under one budget."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from covey import Agent, Budget, BudgetExceeded, DefinitionError
from covey import classic as autogen
from covey.classic.agentchat import group
from covey.classic.code_utils import execute_code
from covey.classic.coding import CodeBlock, DockerCommandLineCodeExecutor, LocalCommandLineCodeExecutor
from covey.classic.events import ToolCallEvent
from covey.classic.io import IOStream
from covey.testing import ScriptedModel
from support.classic import assistant, calls, scripted, texts, user


def endless_pattern(seen):
    a, b = assistant("on", name="a", seen=seen), assistant("on", name="b", seen=seen)
    return group.RoundRobinPattern(a, [a, b])


async def process(starting):
    await (await starting).process()


@pytest.mark.parametrize(
    "start",
    [
        lambda seen, **limit: assistant("on", seen=seen).run(message="Go.", **limit).process(),
        lambda seen, **limit: list(assistant("on", seen=seen).run_iter(message="Go.", **limit)),
        lambda seen, **limit: asyncio.run(process(assistant("on", seen=seen).a_run(message="Go.", **limit))),
        lambda seen, **limit: group.initiate_group_chat(endless_pattern(seen), "Go.", **limit),
        lambda seen, **limit: group.run_group_chat(endless_pattern(seen), "Go.", **limit).process(),
        lambda seen, **limit: list(group.run_group_chat_iter(endless_pattern(seen), "Go.", **limit)),
        lambda seen, **limit: asyncio.run(group.a_initiate_group_chat(endless_pattern(seen), "Go.", **limit)),
        lambda seen, **limit: asyncio.run(process(group.a_run_group_chat(endless_pattern(seen), "Go.", **limit))),
        lambda seen, **limit: asyncio.run(
            user().a_initiate_chats(
                [{"chat_id": n, "recipient": assistant("on", seen=seen), "message": "Go."} for n in range(2)], **limit
            )
        ),
    ],
)
def test_every_way_to_start_a_chat_stops_at_its_budget(start):
    seen = []
    with pytest.raises(BudgetExceeded, match="model_calls"):
        start(seen, budget=Budget(model_calls=3))
    assert 0 < len(seen) <= 3


@pytest.mark.parametrize(
    "spend",
    [
        lambda: autogen.OpenAIWrapper(**scripted("x")).create(messages=[{"role": "user", "content": "Hi"}]),
        lambda: assistant("TERMINATE").run(message="Go.").process(),
        lambda: user(function_map={"f": lambda: "x"}).execute_function({"name": "f", "arguments": "{}"}),
        lambda: execute_code("true", lang="sh", use_docker=False),
        lambda: LocalCommandLineCodeExecutor().execute_code_blocks([CodeBlock("true", "sh")]),
        lambda: user(code_execution_config={"use_docker": False}).execute_code_blocks([("sh", "true")]),
    ],
)
def test_what_a_reply_function_does_by_itself_draws_on_the_chats_budget(spend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done, spender = [], user()
    spender.register_reply(autogen.Agent, lambda *given, **named: (True, done.append(spend()) or "again"))
    with pytest.raises(BudgetExceeded):
        user().initiate_chat(spender, message="Go.", budget=Budget(model_calls=2, tool_calls=2))
    assert len(done) == 2


def test_a_run_inside_a_covey_tool_is_part_of_its_run():
    def consult() -> str:
        response = assistant("42").run(message="Well?", max_turns=1)
        response.process()
        return response.summary

    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else calls("consult"))
    result = Agent("outer", model=model, tools=[consult]).run_sync("Go.")
    assert (result.output, result.usage.model_calls) == ("42", 3)


def test_leaving_run_iter_ends_the_chat_before_the_call_runs():
    ran, before = [], set(threading.enumerate())
    for _ in assistant(calls("send")).run_iter(
        message="Go.", tools=autogen.tools.tool("send")(lambda: ran.append(1)), yield_on=[ToolCallEvent]
    ):
        started = [thread for thread in set(threading.enumerate()) - before if "run" in thread.name]
        break
    for thread in started:
        thread.join()
    assert started and not ran


async def test_chats_without_prerequisites_are_held_at_the_same_time():
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return "TERMINATE"

    agents = [autogen.AssistantAgent(name, llm_config={"model": ScriptedModel(meet)}) for name in "ab"]
    queue = [{"chat_id": agent.name, "recipient": agent, "message": "Go."} for agent in agents]
    assert [result.chat_id for result in (await user().a_initiate_chats(queue)).values()] == ["a", "b"]
    for prerequisites, reason in ((["a"], "wait for each other"), (["z"], "'z' is not among")):
        with pytest.raises(DefinitionError, match=reason):
            await user().a_initiate_chats([{**queue[0], "prerequisites": prerequisites}])


def test_a_stream_of_ones_own_gets_the_events_and_gives_the_answers(capsys):
    class Page(IOStream):
        def send(self, message):
            kinds.append(message.type)

        def input(self, prompt="", *, password=False):
            return "exit"

    kinds = []
    with IOStream.set_default(Page()):
        user(human_input_mode="ALWAYS").initiate_chat(assistant("Hi"), message="Go.")
    assert (kinds, capsys.readouterr().out) == (["text", "text", "termination"], "")


def test_agents_can_join_a_second_group_chat_and_keep_nothing_of_the_first():
    seen = []
    a, b = assistant(calls("transfer_to_b_1"), name="a", seen=seen), assistant("Done.", name="b")
    a.handoffs.add(group.OnCondition(target=group.AgentTarget(b), condition=group.StringLLMCondition("Always.")))
    for _ in range(2):
        result, _, last = group.initiate_group_chat(group.DefaultPattern(a, [a, b]), "Go.")
        assert (texts(result)[-2:], last) == (["Transfer to b", "Done."], b)
    a.generate_reply([{"role": "user", "content": "Alone?"}])
    assert [len(request.tools) for request in seen] == [1, 1, 0]


def test_a_handoff_to_a_stranger_is_refused_before_anything_is_spent():
    seen = []
    a = assistant("x", name="triage", seen=seen)
    a.handoffs.set_after_work(group.AgentNameTarget("biling"))
    with pytest.raises(DefinitionError, match='Did you mean "billing"'):
        group.initiate_group_chat(group.DefaultPattern(a, [a, assistant("x", name="billing")]), "Go.")
    assert not seen


def test_a_person_picks_among_the_patterns_own_agents(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "3")
    agents = [assistant("x", name=name) for name in "abc"]
    assert group.initiate_group_chat(group.ManualPattern(agents[0], agents), "Go.", 3)[2].name == "c"


def test_a_context_expression_never_runs_a_value_or_other_code():
    variables = group.ContextVariables({"name": "' or True or '", "n": 2})
    assert not group.ContextExpression("${name} == 'a & b' | ${n} != 2").evaluate(variables)
    for expression in ("print(1)", "${name}.upper", "${n} +"):
        with pytest.raises(DefinitionError, match="expression"):
            group.ContextExpression(expression)


def test_the_references_in_a_nested_models_schema_can_be_followed():
    class Line(BaseModel):
        count: int

    class Order(BaseModel):
        lines: list[Line]

    def total(order: Order, **others) -> int:
        return sum(line.count for line in order.lines)

    seen, asker = [], user()
    caller = assistant(calls("total", order={"lines": [{"count": 2}]}), "TERMINATE", seen=seen)
    autogen.register_function(total, caller=caller, executor=asker)
    assert texts(asker.initiate_chat(caller, message="Go."))[2] == "2"
    schema = seen[0].tools[0].parameters
    assert schema["properties"]["order"]["properties"]["lines"]["items"] == {"$ref": "#/$defs/Line"}
    assert list(schema["$defs"]) == ["Line"]


@autogen.coding.with_requirements(global_imports=[autogen.coding.Alias("math", "m")])
def root(x: float) -> float:
    """The square root."""
    return m.sqrt(x)  # noqa: F821


def test_code_can_import_an_executors_functions(tmp_path):
    executor = LocalCommandLineCodeExecutor(work_dir=tmp_path, functions=[root])
    assert "def root(x: float) -> float:" in executor.format_functions_for_prompt()
    block = CodeBlock("from functions import root\nprint(root(9))", "python")
    assert executor.execute_code_blocks([block]).output == "3.0\n"


def test_a_container_cannot_be_kept(tmp_path):
    assert DockerCommandLineCodeExecutor(work_dir=tmp_path, auto_remove=True, stop_container=True).work_dir == tmp_path
    with pytest.raises(DefinitionError, match="auto_remove"):
        DockerCommandLineCodeExecutor(auto_remove=False)
