"""The official A2A client, and an agent that is built on the official SDK alone."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_data_part, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from support.serving import served


def url_of(http):
    return str(http.base_url).rstrip("/")


async def client_of(http, prefix="", *, streaming=False):
    return await create_client(url_of(http) + prefix, ClientConfig(httpx_client=http, streaming=streaming))


def request(content, *, message_id=None, at_once=False, **ids):
    part = types.Part(text=content) if isinstance(content, str) else content
    part = new_data_part(part) if isinstance(part, dict) else part
    message = types.Message(message_id=message_id or uuid4().hex, role=types.Role.ROLE_USER, parts=[part], **ids)
    configuration = types.SendMessageConfiguration(return_immediately=at_once)
    return types.SendMessageRequest(message=message, configuration=configuration)


async def send(client, content, **options):
    (response,) = [each async for each in client.send_message(request(content, **options))]
    return response.task


def state(task):
    return types.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answer(task):
    return "".join(map(get_artifact_text, task.artifacts))


class Plain(AgentExecutor):
    """Does `work(text, updater)` for each message, and keeps what it was sent."""

    def __init__(self, work):
        self.work, self.messages, self.headers = work, [], []
        self.cancelled = asyncio.Event()

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        self.headers.append(context.call_context.state["headers"])
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        await self.work(context.get_user_input(), updater)

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    @property
    def texts(self):
        return [message.parts[0].text for message in self.messages]


@asynccontextmanager
async def plain_agent(work, *, streaming=True, interface=None, **handler_options):
    """Serve `work`, or an executor, and give the executor, with its `url`."""
    executor, app = work if isinstance(work, AgentExecutor) else Plain(work), Starlette()
    async with served(app) as http:
        executor.url = url_of(http)
        where = types.AgentInterface(
            url=interface or f"{executor.url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
        )
        card = types.AgentCard(
            name="plain",
            description="An agent with no Covey in it.",
            version="1",
            supported_interfaces=[where],
            capabilities=types.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[types.AgentSkill(id="work", name="work", description="Works.", tags=["work"])],
        )
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card, **handler_options)
        app.router.routes += [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
        try:
            yield executor
        finally:
            await handler.aclose()
