"""`covey keygen` and `covey nodes`."""

import asyncio

from covey import Runtime
from support.actors import Probe
from support.commands import invoke


async def test_the_commands_make_a_secret_and_list_the_nodes(capsys):
    secret = invoke(capsys, "keygen").out.removesuffix("\n")
    async with Runtime("tcp://127.0.0.1:0", secret=secret) as server:
        await server.host(Probe)
        words = ("nodes", "--peer", server.address, "--secret", secret)
        listed = {"id": server.node, "address": server.address, "hosts": ["Probe"], "draining": False}
        assert (await asyncio.to_thread(invoke, capsys, *words, "--json")).json == [listed]
        row = (await asyncio.to_thread(invoke, capsys, *words)).out.splitlines()[1]
        assert row.split() == [server.node, server.address, "up", "Probe"]
