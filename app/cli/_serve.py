"""`covey serve`."""

from typing import Annotated

from cyclopts import Parameter

from covey.cli._load import load, load_member
from covey.cli._node import NODE, NodeOptions
from covey.cli._options import Many, Team
from covey.runtime._errors import DefinitionError


async def serve(
    team: Team,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="COVEY_TOKEN")] = None,
    identify: str | None = None,
    allow_host: Many = (),
    allow_origin: Many = (),
    max_body_bytes: int | None = None,
    max_runs: int | None = None,
    max_runs_per_scope: int | None = None,
    max_streams: int | None = None,
    max_streams_per_scope: int | None = None,
    voice: str | None = None,
    node: NodeOptions = NODE,
) -> None:
    """Serve an agent or a team over HTTP, with a page to chat with it and an OpenAI-compatible route.

    Args:
        host: The address to listen on. Beyond loopback it needs a token or --identify.
        port: The port, or 0 for any free one.
        token: What callers must send as a bearer token. The variable keeps it out of the list of processes.
        identify: MODULE:NAME of a function that turns a request into a Caller.
        allow_host: A name to answer as, besides localhost and IP addresses.
        allow_origin: A site whose pages may call the server, such as https://app.example.com.
        max_body_bytes: The largest request.
        max_runs: The most runs in progress.
        max_runs_per_scope: The most runs in progress for one scope.
        max_streams: The most connections that follow a run.
        max_streams_per_scope: The most such connections for one scope.
        voice: Also serve /v1/voice: "local" for speech models on this machine, or MODULE:NAME of a Voice.
    """
    from covey.agents.speech._voice import Voice
    from covey.server import Limits, Server
    from covey.server._listen import listen

    member, hook = load_member(team, node.trust), load(identify) if identify else None
    if identify and not callable(hook):
        raise DefinitionError(f'"{identify}" is a {type(hook).__name__}. --identify names a function of the request.')
    node.start_reporting()
    limits = {
        "body_bytes": max_body_bytes,
        "runs": max_runs,
        "runs_per_scope": max_runs_per_scope,
        "streams": max_streams,
        "streams_per_scope": max_streams_per_scope,
    }
    server = Server(
        member,
        node.runtime(member),
        token=token,
        identify=hook,
        hosts=allow_host,
        origins=allow_origin,
        limits=Limits(**{name: value for name, value in limits.items() if value is not None}),
        deps=load(node.deps) if node.deps else None,
        voice=Voice() if voice == "local" else load(voice) if voice else None,
    )

    def announce(url: str) -> None:
        print(f'Serving "{member.name}" at {url}\nOpen that address in a browser to chat with it.', flush=True)

    await listen(server, host, port, announce, node.grace)
