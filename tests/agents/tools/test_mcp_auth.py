"""Credentials for each tenant, from the SDK's OAuth client and its authorisation server."""

import asyncio
import logging
import traceback

import httpx2
import pytest
from mcp.client.oauth import BearerAuth

from covey import Agent, Captain, Context, DefinitionError, MCPServer, MCPUnavailable, Runtime, ToolSearch, workflow
from covey.testing import ScriptedModel
from support.mcp_bank import open_bank
from support.mcp_clients import call, caller


def by_scope(bank, **options):
    return MCPServer(bank.url, auth=lambda ctx: bank.auth(ctx.scope), **options)


async def call_as(tenant, server, name, **options):
    return (await caller(server, name).run("Go.", scope=tenant, **options)).output


def open_connections():
    return {task for task in asyncio.all_tasks() if task.get_name() == "covey MCP connection"}


async def test_one_auth_serves_every_run():
    async with open_bank() as bank:
        assert await call(MCPServer(bank.url, auth=bank.auth("acme")), "whoami") == "acme"


async def test_each_tenant_has_its_own_token_tools_and_resources():
    lister = ScriptedModel(lambda request: " ".join(each.name for each in request.tools))
    async with open_bank() as bank, by_scope(bank) as server:

        @workflow
        async def owner(ctx: Context, task: str) -> str:
            return (await server.read_resource("bank://owner"))[0]

        tenants = ["acme", "globex"] * 5
        assert await asyncio.gather(*(call_as(tenant, server, "whoami") for tenant in tenants)) == tenants
        assert len(open_connections()) == 2
        for tenant, tools in [("acme", "whoami audit session"), ("globex", "whoami session")]:
            assert (await Agent("a", model=lister, tools=[server]).run("Go.", scope=tenant)).output == tools
            assert (await owner.run("Go.", scope=tenant)).output == tenant
            found = await caller(ToolSearch([server]), "search_tools", query="audit").run("Go.", scope=tenant)
            assert ("audit:" in found.output) == (tenant == "acme")
    assert not open_connections()


@pytest.mark.parametrize("kind", ["oauth", "bearer"])
async def test_users_in_one_scope_keep_sessions_of_their_own(kind):
    async with open_bank(older=True) as bank:
        bearers = {user: BearerAuth(await bank.auth(user).get_access_token()) for user in ("acme", "globex")}

        async def auth(ctx):
            return bank.auth(ctx.deps) if kind == "oauth" else bearers[ctx.deps]

        async with MCPServer(bank.url, auth=auth) as server:
            sessions = [await call_as("", server, "session", deps=user) for user in ("acme", "globex", "acme")]
            assert await call_as("", server, "whoami", deps="globex") == "globex"
    assert sessions[0] == sessions[2] != sessions[1]


async def test_only_the_connections_that_were_used_last_are_kept(monkeypatch):
    monkeypatch.setattr("covey.agents.mcp._link.MOST_LINKS", 2)
    async with open_bank() as bank:
        tenants = [f"tenant {number}" for number in range(5)]
        for tenant in tenants:
            await bank.sign_in(tenant)
        async with by_scope(bank) as server:
            assert await asyncio.gather(*(call_as(tenant, server, "whoami") for tenant in tenants)) == tenants
            while len(open_connections()) > 2:
                await asyncio.wait(open_connections(), return_when=asyncio.FIRST_COMPLETED)
            assert len(open_connections()) == 2


async def test_tokens_are_refreshed_and_never_stored_or_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    async with Runtime(store=f"sqlite:///{tmp_path / 'runs.db'}") as rt, open_bank() as bank, by_scope(bank) as server:
        assert await call_as("acme", server, "whoami", runtime=rt) == "acme"
        bank.accounts.access.clear()
        assert await call_as("acme", server, "whoami", runtime=rt) == "acme"
        assert await call_as("globex", server, "whoami", runtime=rt) == "globex"
        assert bank.accounts.refreshed == ["acme", "globex"]

        bank.accounts.access.clear()
        bank.accounts.refresh.clear()
        assert 'gave no access for scope "acme"' in await call_as("acme", server, "whoami", runtime=rt)
        with pytest.raises(MCPUnavailable, match=r'gave no access for scope "initech".*have the user sign in'):
            await call_as("initech", server, "whoami", runtime=rt)
        await bank.sign_in("acme")
        assert await call_as("acme", server, "whoami", runtime=rt) == "acme"
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"initech" in stored and b"whoami" in stored and "POST" in caplog.text
    assert not [token for token in bank.accounts.issued if token.encode() in stored or token in caplog.text]


async def test_a_run_that_failed_for_want_of_a_token_is_resumed_once_its_user_signs_in():
    async with Runtime() as rt, open_bank() as bank:
        agent = caller(by_scope(bank), "whoami")
        assert (await agent.run("Go.", runtime=rt, scope="initech", run_id="first")).status == "failed"
        await bank.sign_in("initech")
        assert (await agent.resume("first", runtime=rt, scope="initech")).output == "initech"


async def test_credentials_that_cannot_be_used_say_why_without_showing_them():
    secret = "-".join(["very", "secret"])

    def broken(ctx):
        raise ValueError(secret)

    class Careless(httpx2.Auth):
        def auth_flow(self, request):
            raise RuntimeError(secret)

    async with open_bank() as bank:
        for auth, kind, cause in [
            (lambda ctx: None, MCPUnavailable, 'no credentials .* for scope "acme".*returned None'),
            (broken, MCPUnavailable, "raised ValueError"),
            (lambda ctx: secret, DefinitionError, r"returned a str.*BearerAuth\(token\)"),
            (BearerAuth(secret), MCPUnavailable, "rejected the access token"),
            (httpx2.BasicAuth("ann", secret), MCPUnavailable, "answered 401"),
            (Careless(), MCPUnavailable, "cannot be reached: RuntimeError"),
        ]:
            with pytest.raises(kind, match=cause) as raised:
                await call_as("acme", MCPServer(bank.url, auth=auth), "whoami")
            assert secret not in "".join(traceback.format_exception(raised.value))
        with pytest.raises(DefinitionError, match="depend on the run"):
            await by_scope(bank).list_resources()
        with pytest.raises(DefinitionError, match="cannot take MCPServer"):
            Captain("captain", model=ScriptedModel([]), tools=[by_scope(bank)])
        with pytest.raises(DefinitionError, match="not both"):
            MCPServer(bank.url, auth=BearerAuth(secret), headers={"authorization": secret})
        with pytest.raises(DefinitionError, match="so is `auth`"):
            MCPServer(["true"], auth=BearerAuth(secret))
