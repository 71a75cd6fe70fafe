"""The routes that give a run's files to its caller."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey._reading import workspace_of
from covey.agents.core._file_history import FileHistory
from covey.agents.core._file_names import RESULTS
from covey.server._access import caller_of
from covey.server._http import Refused, download, reply
from covey.server._run_paths import run_id_of
from covey.server._service import Service, key_of


class FileRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[BaseRoute]:
        return [Route("/runs/{id}/files", self.listing), Route("/runs/{id}/files/{path:path}", self.download)]

    async def listing(self, request: Request) -> Response:
        _, sizes = await self._files(request)
        return reply({"files": [{"path": path, "size": size} for path, size in sizes.items()]})

    async def download(self, request: Request) -> Response:
        files, sizes = await self._files(request)
        if (path := request.path_params["path"]) not in sizes:
            raise Refused(404, "unknown_file", "The run has no such file.")
        return download(files.read(path).data or b"", path.rpartition("/")[2])

    async def _files(self, request: Request) -> tuple[FileHistory, dict[str, int]]:
        """The workspace, and the sizes of the files that this caller may see. Tools' results are for trusted ones."""
        caller, manager = caller_of(request), self._service.manager
        run = await self._service.find(caller, run_id_of(request))
        files = await workspace_of(manager, await manager.snapshot(key_of(run)))
        sizes = files.listing("").sizes
        return files, {path: size for path, size in sizes.items() if caller.trusted or not path.startswith(RESULTS)}
