"""Joining a mesh, keeping strangers out of it, and real processes that die."""

import asyncio
import signal

import pytest
import zmq

from covey import DefinitionError, NodeLost, NotHosted, Runtime, TransportError
from covey.runtime._packing import pack
from support.actors import Add, Block, Controls, Echo, Probe, Where, node_process, started, until
from support.nats import free_port

ANY_PORT = "tcp://127.0.0.1:0"
SECRET = "a secret of sufficient length"


async def test_a_node_may_start_before_its_peer_and_finds_it_again_after_a_restart():
    address, controls = f"tcp://127.0.0.1:{free_port()}", Controls()
    async with Runtime(ANY_PORT, peers=[address], node_timeout=2) as listener:
        await listener.subscribe("news", await listener.spawn(controls.probe))
        for n in (1, 2):
            async with Runtime(address) as publisher:
                await until(lambda publisher=publisher: len(publisher.nodes()) == 2)
                await publisher.publish("news", Add(n=n))
        await until(lambda: controls.seen == [1, 2])


async def test_nodes_meet_through_a_shared_store(shared_store_url):
    async with Runtime(ANY_PORT, shared_store_url) as server:
        await server.host(Probe)
        async with Runtime(ANY_PORT, shared_store_url) as client:
            assert await client.ref(Probe, "a").ask(Where()) == server.node
        assert [node for node, _ in await server.store.records.scan("nodes")] == [server.node]


@pytest.mark.parametrize("secret", [SECRET, None])
async def test_traffic_goes_to_the_advertised_address_and_is_readable_there_only_without_a_secret(secret):
    port, overheard, relays = free_port(), bytearray(), []

    async def relay(reader, writer):
        async def copy(source, sink):
            while data := await source.read(65536):
                overheard.extend(data)
                sink.write(data)
            sink.close()

        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        relays.append(asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer), return_exceptions=True))

    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        public = f"tcp://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with (
            Runtime(f"tcp://127.0.0.1:{port}", secret=secret, advertise=public) as server,
            Runtime(ANY_PORT, peers=[f"tcp://127.0.0.1:{port}"], secret=secret) as client,
        ):
            await server.host(Probe)
            await client.ref(Probe, "a").ask(Echo("confidential" * 100))
        await asyncio.gather(*relays)
    assert len(overheard) > 1200
    assert (b"confidential" in overheard) == (secret is None)


@pytest.mark.parametrize("secret", [None, "another secret, just as long"])
async def test_a_node_without_the_secret_cannot_join(secret):
    async with Runtime(ANY_PORT, secret=SECRET) as server:
        await server.host(Probe)
        async with Runtime(ANY_PORT, peers=[server.address], secret=secret, host_wait=0) as stranger:
            with pytest.raises(NotHosted):
                await stranger.ref(Probe, "a").ask(Where())
            assert len(server.nodes()) == 1


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"transport": "tcp://0.0.0.0:0"}, "needs a secret"),
        ({"transport": "tcp://*:0"}, "needs a secret"),
        ({"transport": "tcp://127.0.0.1"}, "tcp://HOST:PORT"),
        ({"transport": ANY_PORT, "secret": "short"}, "covey keygen"),
        ({"transport": "tpc://127.0.0.1:0"}, "Use one of: inproc://"),
        ({"peers": [ANY_PORT]}, "an address of its own"),
    ],
)
async def test_bad_settings_name_the_fix(options, advice):
    with pytest.raises(DefinitionError, match=advice):
        async with Runtime(**options):
            pass


async def test_an_address_in_use_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("mine")
    async with Runtime(ANY_PORT) as tcp, Runtime("ipc://s") as ipc:
        for address in (tcp.address, ipc.address, "ipc://notes"):
            with pytest.raises(TransportError, match="in use"):
                async with Runtime(address):
                    pass
    assert (tmp_path / "notes").read_text() == "mine"


async def test_bad_frames_are_counted_and_the_node_carries_on():
    bad = [b"", b"\xc1", pack([99, 0, "node", 0, 0, 0, 0, b""]), pack([1, "x"]), bytes(2 << 20)]
    async with Runtime(ANY_PORT) as server, Runtime(ANY_PORT, peers=[server.address]) as client:
        await server.host(Probe)
        with zmq.Context() as context, context.socket(zmq.PUSH) as raw:
            raw.connect(server.address)
            for frame in bad:
                raw.send(frame)
            await until(lambda: server.dropped_frames == len(bad))
        assert await client.ref(Probe, "a").ask(Add(n=1)) == 1


async def test_a_killed_node_is_named_and_its_actors_start_afresh_elsewhere():
    async with (
        node_process(transport=ANY_PORT, secret=SECRET, node_timeout=1) as child,
        Runtime(ANY_PORT, peers=[child.address], secret=SECRET, node_timeout=1) as runtime,
    ):
        probe = runtime.ref(Probe, "a")
        assert await probe.ask(Add(n=5)) == 5
        await runtime.host(Probe)
        assert await probe.ask(Where()) == child.node
        asker = await started(probe.ask(Block()))
        await runtime.ref(Probe, "b", node=child.node).ask(Where())
        child.process.kill()
        with pytest.raises(NodeLost, match=child.node):
            await asker
        assert await probe.ask(Add(n=1)) == 1


async def test_a_frozen_node_is_dropped_and_rejoins_when_it_wakes():
    async with (
        node_process(transport=ANY_PORT, node_timeout=1) as child,
        Runtime(ANY_PORT, peers=[child.address], node_timeout=1) as runtime,
    ):
        probe = runtime.ref(Probe, "a")
        await probe.ask(Add(n=5))
        child.process.send_signal(signal.SIGSTOP)
        with pytest.raises(NodeLost, match="silent"):
            await probe.ask(Where())
        child.process.send_signal(signal.SIGCONT)
        await until(lambda: len(runtime.nodes()) == 2)
        assert await probe.ask(Add(n=1)) == 6


async def test_insecure_lets_a_node_with_no_secret_bind_beyond_loopback():
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    async with Runtime(f"tcp://0.0.0.0:{port}", advertise=address, insecure=True) as node:
        assert len(node.nodes()) == 1
