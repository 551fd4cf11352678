"""An MCP server behind OAuth, made of the official SDK's own authorization server. Its user agrees to every login."""

import contextlib
import secrets
import socket
import threading
import time

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken

from support import eventually


class Provider:
    """Keeps clients and tokens in memory. A refresh token works once."""

    def __init__(self):
        self.url, self.denies = "", False
        self.clients, self.codes, self.access, self.refresh, self.issued = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.denies:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or [], "client_id": client.client_id}
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(code=code, expires_at=time.time() + 600, **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = (f"{kind}{secrets.token_hex(8)}" for kind in "ar")
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@contextlib.contextmanager
def oauth_server(path="mcp", registers=True):
    """Yields the provider, whose `url` is the server's. `path` is `mcp` for streamable HTTP, or `sse`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        provider, origin = Provider(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        provider.url = f"{origin}/{path}"
        auth = AuthSettings(
            issuer_url=origin,
            resource_server_url=provider.url,
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("tracker", auth_server_provider=provider, auth=auth, log_level=None)

        @server.tool()
        def whoami(fails: bool = False) -> str:
            """Repeats the caller's token, as a careless server would."""
            if fails:
                raise ToolError(f"no ticket for {get_access_token().token}")
            return f"you are {get_access_token().token}"

        app = server.sse_app() if path == "sse" else server.streamable_http_app()
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: web.started)
        try:
            yield provider
        finally:
            web.should_exit = True
            thread.join()
