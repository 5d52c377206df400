"""ASGI middleware that decides which clients are served, and which of them may control and download."""

import ipaddress
import secrets
from collections.abc import Sequence

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.status import HTTP_303_SEE_OTHER, HTTP_403_FORBIDDEN, WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send

from node_core.errors import BadInput

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

TOKEN_PARAMETER = "token"
MISSING_TOKEN_MESSAGE = "Controls and downloads need the token: open the link that the dashboard printed."
_AUTHORIZED_SCOPE_KEY = "lossyloop.is_authorized"


def parse_networks(texts: Sequence[str]) -> list[Network]:
    """Parse the values of `--allow-from`, or raise `BadInput`."""
    networks = []
    for text in texts:
        try:
            networks.append(ipaddress.ip_network(text, strict=False))
        except ValueError:
            raise BadInput(
                f"--allow-from={text!r} is invalid; expected an IP address or a network such as 10.1.2.0/24"
            ) from None
    return networks


def is_authorized(connection: HTTPConnection) -> bool:
    """Return whether the client of a request may change runs and download them."""
    return bool(connection.scope[_AUTHORIZED_SCOPE_KEY])


class ClientAddressMiddleware:
    """Refuses every client outside loopback and `networks`, by the peer address of its TCP connection."""

    def __init__(self, app: ASGIApp, networks: Sequence[Network]) -> None:
        self._app = app
        self._networks = networks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        host = (scope.get("client") or [None])[0]
        if scope["type"] == "lifespan" or (host and self._is_allowed_address(host)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
        else:
            message = f"The client address {host} is not in a network of --allow-from.\n"
            await PlainTextResponse(message, HTTP_403_FORBIDDEN)(scope, receive, send)

    def _is_allowed_address(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        return address.is_loopback or any(address in network for network in self._networks)


class TokenMiddleware:
    """Marks each request for `is_authorized`, and exchanges the token in the page's URL for a cookie.

    Parameters
    ----------
    app : ASGIApp
    token : str or None
        The secret that a request needs in its query or its cookie. If None, every request is authorized.
    port : int
        Part of the cookie's name, because browsers share cookies between the ports of a host.
    """

    def __init__(self, app: ASGIApp, token: str | None, port: int) -> None:
        self._app = app
        self._token = token
        self._cookie_name = f"lossyloop-token-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""
        app = self._app
        if self._token is None:
            scope[_AUTHORIZED_SCOPE_KEY] = True
        elif scope["type"] == "http":
            connection = HTTPConnection(scope)
            has_query_token = _is_equal(connection.query_params.get(TOKEN_PARAMETER, ""), self._token)
            has_cookie = _is_equal(connection.cookies.get(self._cookie_name, ""), self._token)
            scope[_AUTHORIZED_SCOPE_KEY] = has_query_token or has_cookie
            if has_query_token and scope["path"] == "/":
                # The redirect removes the token from the address bar, which a projector would show.
                query = connection.url.remove_query_params(TOKEN_PARAMETER).query
                app = response = RedirectResponse(f"/?{query}" if query else "/", HTTP_303_SEE_OTHER)
                response.set_cookie(self._cookie_name, self._token, httponly=True, samesite="lax")
        await app(scope, receive, send)


def _is_equal(actual: str, expected: str) -> bool:
    return secrets.compare_digest(actual.encode(), expected.encode())
