"""The methods of A2A. Each goes through `Service`, and none keeps anything of its own."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.types import TaskState
from a2a.utils.errors import (
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    UnsupportedOperationError,
)
from a2a.utils.task import apply_history_length, validate_history_length

from covey.server._service import Service
from covey.server.a2a import _messages
from covey.server.a2a._call import Call, answering
from covey.server.a2a._listing import list_tasks
from covey.server.a2a._tasks import TaskView, Update


class Handler(RequestHandler):
    """A task goes on if its client disconnects, as the protocol has it."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with answering(context) as call:
            waits = not params.configuration.return_immediately
            if waits:
                call.held.enter_context(self._service.following(call.caller))
            view = await self._receive(call, params)
            if not (reading := await view.read()).has_stopped and waits:
                async for _ in view.updates(reading, through_questions=False):
                    pass
                reading = await view.read()
            return apply_history_length(reading.task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with answering(context) as call:
            call.held.enter_context(self._service.following(call.caller))
            view = await self._receive(call, params)
            reading = await view.read()
            yield apply_history_length(reading.task, params.configuration)
            async with aclosing(view.updates(reading, through_questions=False)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update, None]:
        with answering(context) as call:
            view = await self._find(call, params.id)
            if (reading := await view.read()).is_over:
                raise UnsupportedOperationError("The task is over, so it has no more updates. Read it with GetTask.")
            call.held.enter_context(self._service.following(call.caller))
            yield reading.task
            async with aclosing(view.updates(reading, through_questions=True)) as updates:
                async for update in updates:
                    yield update

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with answering(context) as call:
            validate_history_length(params)
            return apply_history_length((await (await self._find(call, params.id)).read()).task, params)

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with answering(context) as call:
            validate_history_length(params)
            return await list_tasks(self._service, call, params)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with answering(context) as call:
            view = await self._find(call, params.id)
            await view.run.cancel(by=call.caller.name)
            if (task := (await view.read()).task).status.state != TaskState.TASK_STATE_CANCELED:
                raise TaskNotCancelableError("The task had already ended.")
            return task

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise UnsupportedOperationError("There is no extended card.")

    async def _find(self, call: Call, task_id: str) -> TaskView:
        return TaskView(self._service, call, await self._service.find(call.caller, task_id))

    async def _receive(self, call: Call, params: types.SendMessageRequest) -> TaskView:
        service, caller, message = self._service, call.caller, params.message
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError
        _messages.check_message(message)
        if not message.task_id:
            return TaskView(service, call, await _messages.start(service, caller, message))
        view = await self._find(call, message.task_id)
        reading = await view.read()
        if message.context_id not in ("", reading.task.context_id):
            raise InvalidParamsError("The task belongs to another context. Leave contextId out.")
        if not await _messages.reply(service, caller, view.run, message, None if reading.is_over else reading.question):
            raise UnsupportedOperationError("The task is not asking for input. Leave taskId out to start another.")
        return view
