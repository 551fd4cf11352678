"""Log in to an MCP server with the user's browser, and log out.

The SDK does discovery, registration and PKCE, and listens on loopback for the browser's return. A browser on another
machine cannot reach that listener, so the user may paste the address at which it ended, which is then sent there.
"""

import contextlib
import os
import threading
import webbrowser
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from urllib.parse import parse_qs

import anyio
import httpx2
from mcp.client.oauth import (
    Challenge,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from cortex.config.logins import DamagedLoginError
from cortex.config.settings import OAuth, Server
from cortex.effects.tools.oauth import CLIENT_NAME, USER, Store, client_for, explain, has_own_credentials, read_login
from cortex.types import CortexError
from cortex.util import log

_WAIT_MINUTES = 10
_PROBE_SECONDS = 10

Tell = Callable[[str], None]


def log_in(name: str, server: Server, *, open_browser: bool, pasted: Iterable[str], tell: Tell) -> None:
    """Get tokens for a server whose variables are expanded. Raises CortexError, and then an older login is kept.

    `pasted` gives the lines that the user types, and is read in another thread. `tell` shows the user a line.
    """
    with _failing_as(f"could not log in to {name}", server):
        if has_own_credentials(server.url, server.headers):
            raise CortexError(
                f"{name} has credentials in its Authorization header or url, which a login cannot replace"
            )
        store = Store(server.url)
        try:
            old = read_login(store.file)
        except DamagedLoginError as error:
            tell(f"{error}, and is replaced.")
            store.file.write(old := None)
        steps = _Steps(server.oauth, old.missing_scopes if old else ())
        auth = _auth(server, store, steps)

        async def on_listening(_: str) -> None:
            assert steps.pending
            tell(f"To log in to {name}, open this address:\n\n{steps.pending.url}\n")
            tell("If your browser is on another machine, it ends at a page that does not load. Paste its address here.")
            # A browser may not return until it is closed, and neither may a read, so nothing waits for these threads.
            threading.Thread(target=_forward, args=(pasted, steps.pending, tell), daemon=True).start()
            if open_browser:
                threading.Thread(target=_browse, args=(steps.pending.url,), daemon=True).start()

        async def authorize() -> None:
            challenge = await _stream_challenge(server)
            await authorize_in_browser(auth, challenge, open_url=on_listening, timeout=_WAIT_MINUTES * 60)

        anyio.run(authorize)


def log_out(name: str, server: Server) -> bool | None:
    """Delete a server's login. Returns whether its tokens were revoked too, or None if there was no login."""
    store = Store(server.url)
    try:
        if not read_login(store.file):
            return None
    except DamagedLoginError:
        store.file.write(None)
        return False
    with _failing_as(f"could not log out of {name}", server):
        return anyio.run(_auth(server, store, OAuthSteps()).delete_tokens)


class _Steps(OAuthSteps):
    """Applies the server's `oauth` settings, and keeps the request that the user is to open."""

    def __init__(self, settings: OAuth, missing_scopes: Sequence[str]) -> None:
        self._settings, self._missing_scopes = settings, missing_scopes
        self.pending: PendingAuthorization | None = None

    async def select_scopes(self, ctx: StepContext, discovery: Discovery, /) -> list[str]:
        return list(dict.fromkeys([*await super().select_scopes(ctx, discovery), *self._missing_scopes]))

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        """A given client is stored with the tokens, so that refreshing and revoking them needs no settings."""
        if not self._settings.clientId:
            return await super().get_client(ctx, discovery, scopes)
        return RegisteredClient(
            issuer=discovery.authorization_server.issuer,
            client_id=self._settings.clientId,
            client_secret=self._settings.clientSecret or None,
        )

    async def start_authorization(
        self,
        ctx: StepContext,
        discovery: Discovery,
        client: RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> PendingAuthorization:
        self.pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        return self.pending


def _auth(server: Server, store: Store, steps: OAuthSteps) -> UserAuth:
    given = server.oauth
    # A client that the user has registered needs an address that is known in advance. This one is Claude Code's too.
    host, path = ("localhost", "callback") if given.clientId else ("127.0.0.1", "{issuer_hash}/callback")
    settings = ServerSettings(
        scopes=" ".join(given.scopes).split() or None,
        redirect_uri=f"http://{host}:{given.callbackPort}/{path}",
        allow_fixed_redirect_uri=bool(given.clientId),
        assume_pkce_support=bool(given.clientId),  # some providers, such as Microsoft Entra, do not advertise it
    )
    app = OAuthApp(
        CLIENT_NAME,
        store=store,
        server_settings={server.url: settings},
        steps=steps,
        http_client_factory=partial(client_for, server.url, server.headers),
    )
    return app.auth(server.url, user_id=USER)


async def _stream_challenge(server: Server) -> Challenge | None:
    """What the server demands for its event stream. The SDK asks only with a POST, which SSE servers do not take."""
    if server.transport == "http":
        return None
    with log.log_errors("the server's event stream could not be opened", httpx2.HTTPError):
        headers = {"Accept": "text/event-stream"}
        async with (
            client_for(server.url, server.headers) as client,
            client.stream("GET", server.url, headers=headers, timeout=_PROBE_SECONDS) as response,
        ):
            return Challenge.from_response(response, server.url)
    return None


def _browse(url: str) -> None:
    if not os.environ.get("BROWSER"):
        os.environ.pop("TERM", None)  # or else a text browser may take over the terminal at which the user is to paste
    with log.log_errors("the browser could not be opened", webbrowser.Error, OSError, ValueError):
        webbrowser.open(url)


def _forward(pasted: Iterable[str], pending: PendingAuthorization, tell: Tell) -> None:
    """Send the query of a pasted address to this login's own listener, and nowhere else."""
    for line in filter(None, map(str.strip, pasted)):
        query = line.strip("'\"<>").partition("?")[2].partition("#")[0]
        fields = parse_qs(query)
        if fields.get("state") != [pending.state] or fields.keys().isdisjoint(("code", "error")):
            tell(
                f"That is not the answer to this login. Paste the whole address that starts with {pending.redirect_uri}"
            )
            continue
        with log.log_errors("the pasted address could not be delivered", httpx2.HTTPError, httpx2.InvalidURL):
            httpx2.get(f"{pending.redirect_uri}?{query}", trust_env=False)


@contextlib.contextmanager
def _failing_as(what: str, server: Server) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        log.exception("%s", what)
        raise CortexError(f"{what}: {_cause(error, server.oauth)}") from None
    except (httpx2.InvalidURL, ValueError) as error:
        raise CortexError(f"{what}: {error}") from None


def _cause(error: OAuthError, settings: OAuth) -> str:
    """Why a login failed, in terms of Cortex's settings."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register one there with the redirect address "
            f"http://localhost:{settings.callbackPort or 'PORT'}/callback, and give the server's entry "
            "oauth.clientId, oauth.callbackPort and, if the client has one, oauth.clientSecret"
        )
    match error.reason:
        case "access_denied":
            return "access was denied" + (f" ({error.description[:300]})" if error.description else "")
        case "port_unavailable":
            why = getattr(error.__cause__, "strerror", None) or "it is in use"
            return f"cannot listen on port {settings.callbackPort} (oauth.callbackPort): {why}"
        case "expired":
            return f"the browser did not come back within {_WAIT_MINUTES} minutes"
        case "insecure_server_url":
            return "tokens are sent only over https, or to this machine"
        case "metadata_not_found" if "did not ask for authorization" in str(error):
            return "it needs no login, or its url is wrong: it asks for none, and publishes no OAuth metadata"
    return explain(error)
