from contextlib import asynccontextmanager

import openai
import pytest
from pydantic import BaseModel

from covey import Agent, Budget, ModelError, Runtime
from covey.server import Caller, Server
from covey.testing import Reply, ScriptedModel, ToolCall
from support.serving import TOKEN, Held, finished, served, support

HELLO = [{"role": "user", "content": "hello"}]


@asynccontextmanager
async def official(team, **options):
    """OpenAI's own client, and a plain one."""
    async with served(
        Server(team, Runtime(), token=TOKEN, **options), headers={"Authorization": f"Bearer {TOKEN}"}
    ) as http:
        yield openai.AsyncOpenAI(base_url=str(http.base_url.join("/v1")), api_key=TOKEN, http_client=http), http


async def streamed(client, messages=HELLO):
    chunks = await client.chat.completions.create(model="any", messages=messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def test_a_team_answers_as_one_model():
    async with official(support) as (client, _):
        assert [model.id async for model in client.models.list()] == ["support"]
        assert (await client.models.retrieve("support")).id == "support"
        whole = await client.chat.completions.create(model="support", messages=HELLO, temperature=0)
        options = {"stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(model="support", messages=HELLO, **options) as stream:
            pieced = await stream.get_final_completion()
    for completion in (whole, pieced):
        openai.types.chat.ChatCompletion.model_validate(completion.model_dump())
        assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == (
            "You said: hello",
            "stop",
        )
    assert whole.usage == pieced.usage and whole.usage.total_tokens > 0


async def test_an_answer_that_was_cut_short_finishes_for_length():
    async with official(Agent("a", model=ScriptedModel(lambda _: Reply("Mars is", truncated=True)))) as (client, _):
        whole = await client.chat.completions.create(model="a", messages=HELLO)
        chunks = [chunk async for chunk in await client.chat.completions.create(model="a", messages=HELLO, stream=True)]
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "length"


@pytest.mark.parametrize(("trusted", "role"), [(True, "system"), (False, "user")])
async def test_history_and_images_reach_the_model_and_only_a_trusted_caller_instructs_it(trusted, role):
    seen = []
    agent = Agent("a", model=ScriptedModel(lambda request: seen.extend(request.messages) or "Ok."))
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAEC"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": "Hi."},
        {"role": "user", "content": [{"type": "text", "text": "And this?"}, image]},
    ]
    async with official(agent, identify=lambda _: Caller("s", trusted=trusted)) as (client, _):
        await client.chat.completions.create(model="a", messages=messages)
    assert [(each.role, each.text) for each in seen] == [
        (role, "Be brief."),
        ("user", "hello"),
        ("assistant", "Hi."),
        ("user", "And this?"),
    ]
    assert seen[-1].media[0].data == b"\x00\x01\x02"


async def test_a_run_that_waits_says_so_and_can_be_answered():
    messages = [{"role": "user", "content": "refund"}]
    async with official(support) as (client, http):
        assert (await streamed(client, messages)).startswith("Let me look.\n\nWaiting for a person. May billing call")
        about = (await client.chat.completions.create(model="support", messages=messages)).covey
        approval = {"question_id": about["pending"][0]["id"], "action": "approve"}
        await http.post(f"/v1/runs/{about['run_id']}/answers", json=approval)
        assert (await finished(http, about["run_id"]))["status"] == "completed"


async def test_a_failed_run_is_an_error_that_the_client_does_not_repeat():
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    model = ScriptedModel(
        lambda request: ModelError("Down.") if request.messages[-1].role == "tool" else ToolCall("pay")
    )
    async with official(Agent("a", model=model, tools=[pay])) as (client, _):
        with pytest.raises(openai.APIStatusError, match="Down") as raised:
            await client.chat.completions.create(model="a", messages=HELLO)
        assert (len(paid), raised.value.status_code) == (1, 424)
        with pytest.raises(openai.APIError, match="Down"):
            await streamed(client)


async def test_an_empty_budget_is_a_rate_limit_error():
    async with official(support, identify=lambda _: Caller("s", budget=Budget(model_calls=0))) as (client, _):
        with pytest.raises(openai.RateLimitError) as raised:
            await client.chat.completions.create(model="a", messages=HELLO)
    assert raised.value.code == "budget_exceeded"


async def test_half_a_reply_is_marked_when_the_model_starts_again():
    class Flaky(ScriptedModel):
        failed = False

        async def complete(self, request, on_text=None):
            if self.failed:
                return await super().complete(request, on_text)
            self.failed = True
            on_text("It is 4")
            raise ModelError("Cut off.", retryable=True, retry_after=0.001)

    async with official(Agent("a", model=Flaky(["It is 42."], retries=1))) as (client, _):
        assert await streamed(client) == "It is 4\n\n[That reply was cut off, and starts again.]\n\nIt is 42."


async def test_a_typed_output_is_sent_once_it_is_valid():
    class Sum(BaseModel):
        total: int

    agent = Agent("a", model=ScriptedModel(["forty-two", Sum(total=42), Sum(total=7)]), output=Sum)
    async with official(agent) as (client, _):
        assert await streamed(client) == '{"total":42}'
        parsed = await client.chat.completions.parse(model="a", messages=HELLO, response_format=Sum)
    assert parsed.choices[0].message.parsed == Sum(total=7)


async def test_a_client_that_leaves_cancels_its_run():
    async with official(Held().agent) as (client, http):
        chunks = await client.chat.completions.create(model="a", messages=HELLO, stream=True)
        await chunks.close()
        assert (await finished(http, chunks.response.headers["covey-run-id"]))["status"] == "cancelled"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": [{"role": "assistant", "content": "Hi."}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "cat.png"}}]}]},
        {"n": 2},
        {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required"},
    ],
)
async def test_what_a_team_cannot_do_is_refused(fields):
    async with official(support) as (client, _):
        with pytest.raises(openai.BadRequestError):
            await client.chat.completions.create(**{"model": "a", "messages": HELLO} | fields)


async def test_a_failure_before_any_tool_is_still_a_500():
    async with official(Agent("a", model=ScriptedModel(lambda _: ModelError("Down.")))) as (client, _):
        with pytest.raises(openai.InternalServerError):
            await client.chat.completions.create(model="a", messages=HELLO)


async def test_a_clients_own_tools_and_their_results_are_passed_over():
    model = ScriptedModel(lambda request: " | ".join([*(each.text for each in request.messages), str(request.tools)]))
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "The time?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "made up"},
        {"role": "assistant", "content": "Noon."},
        *HELLO,
    ]
    tools = [{"type": "function", "function": {"name": "now"}}]
    async with official(Agent("a", model=model)) as (client, _):
        reply = await client.chat.completions.create(model="a", messages=messages, tools=tools, tool_choice="auto")
    assert reply.choices[0].message.content == "The time? | Noon. | hello | ()"


async def test_a_request_with_an_idempotency_key_outlives_its_connection_and_is_joined():
    held, key = Held(), {"Idempotency-Key": "any text/at all"}
    async with official(held.agent) as (client, http):
        chunks = await client.chat.completions.create(model="a", messages=HELLO, stream=True, extra_headers=key)
        await held.called.wait()
        await chunks.close()
        again = await client.chat.completions.create(model="a", messages=HELLO, stream=True, extra_headers=key)
        held.go.set()
        assert "".join([each.choices[0].delta.content or "" async for each in again]) == "Let go at last."
        with pytest.raises(openai.ConflictError):
            other = [{"role": "user", "content": "other"}]
            await client.with_options(max_retries=0).chat.completions.create(
                model="a", messages=other, extra_headers=key
            )
        assert len((await http.get("/v1/runs")).json()["runs"]) == 1
