"""An MCP server behind the SDK's own authorisation server, and signing in to it with the SDK's own client."""

import secrets
import socket
import time
from contextlib import asynccontextmanager

import httpx2
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken

from support.mcp_clients import serving, url, with_sessions


class Accounts:
    """What the SDK's authorisation server stores. Whoever is `signing_in` consents at once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshed, self.signing_in = [], [], None

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 60,
            client_id=client.client_id,
            subject=self.signing_in,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.refreshed.append(refresh_token.subject)
        return self._issue(self.refresh.pop(refresh_token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    def _issue(self, grant):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        facts = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class _BankServer(MCPServer):
    async def list_tools(self):
        """Only acme is offered `audit`."""
        return [each for each in await super().list_tools() if each.name != "audit" or whoami() == "acme"]


def whoami() -> str:
    return get_access_token().subject


def audit() -> str:
    return "in order"


def session(ctx: Context) -> str:
    return ctx.headers["mcp-session-id"]


class Bank:
    def __init__(self, port):
        self.url, self.accounts = url(port), Accounts()
        # Nothing listens at the redirect URI: `sign_in` plays the browser, and stops there.
        callback = f"http://127.0.0.1:{port}/callback/{{issuer_hash}}"
        self.oauth = OAuthApp("Covey's tests", store=InMemoryOAuthStore(), redirect_uri=callback)
        settings = AuthSettings(
            issuer_url=f"http://127.0.0.1:{port}",
            resource_server_url=self.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        self.server = _BankServer("bank", log_level="CRITICAL", auth=settings, auth_server_provider=self.accounts)
        for function in (whoami, audit, session):
            self.server.add_tool(function)
        self.server.resource("bank://owner")(whoami)

    def auth(self, tenant):
        return self.oauth.auth(self.url, user_id=tenant)

    async def sign_in(self, tenant):
        self.accounts.signing_in = tenant
        request = await self.auth(tenant).start_authorization(session_id="browser")
        async with httpx2.AsyncClient() as browser:
            callback = (await browser.get(request.url)).headers["location"]
        await self.oauth.finish_authorization(callback, user_id=tenant, session_id="browser")


@asynccontextmanager
async def open_bank(older=False):
    """A bank that acme and globex have signed in to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bank = Bank(listener.getsockname()[1])
        app = bank.server.streamable_http_app()
        async with serving(with_sessions(app) if older else app, listener=listener):
            await bank.sign_in("acme")
            await bank.sign_in("globex")
            yield bank
