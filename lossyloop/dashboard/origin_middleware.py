"""ASGI middleware that rejects requests from other origins, because a local browser needs no token.

Without it, another site could open the websocket, embed the page in a frame, or use DNS rebinding.
"""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.status import HTTP_403_FORBIDDEN, WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Vue compiles templates in the browser, which needs eval. Nothing may be loaded from another origin.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class SameOriginMiddleware:
    """Checks the Host and Origin headers, adds security headers, and answers `/health` for any host.

    Parameters
    ----------
    app : ASGIApp
        The whole application, including its websocket routes.
    hostname : str
        The value of `--host`. It is accepted in addition to `localhost` and IP addresses.
    """

    def __init__(self, app: ASGIApp, hostname: str) -> None:
        self._app = app
        self._allowed_hostnames = {"localhost", hostname.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_SECURITY_HEADERS]
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http" and scope["path"] == "/health":
            await PlainTextResponse("ok\n")(scope, receive, send)
        elif (reason := self._find_rejection_reason(Headers(scope=scope))) is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
        else:
            await PlainTextResponse(f"{reason}\n", HTTP_403_FORBIDDEN)(scope, receive, send_with_headers)

    def _find_rejection_reason(self, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return f"Host {host!r} is not allowed; expected localhost, an IP address or the value of --host."
        origin = headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}"):
            return f"Origin {origin!r} is not allowed; expected http://{host} or https://{host}."
        is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_cross_origin and headers.get("sec-fetch-dest") != "document":
            return "Cross-origin requests are allowed only with Sec-Fetch-Dest: document."
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """DNS rebinding needs a name, so any IP address is safe. A container can map any port."""
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
            if hostname not in self._allowed_hostnames:
                ipaddress.ip_address(hostname)
        except ValueError:
            return False
        return True
