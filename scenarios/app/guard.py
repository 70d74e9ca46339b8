"""Lets in only the user's own browser: the right token, the loopback host's name, and no other origin."""

import base64
import hashlib
import hmac
from collections.abc import MutableMapping
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

HOST = "127.0.0.1"
REFUSAL = "Open the whole address that `truthbed app` printed. It changes each time the app starts."


class Guard:
    """The token is the first part of every path. A cookie would go to this machine's other ports too."""

    def __init__(self, app: ASGIApp, token: str, port: int, inline_scripts: list[str]) -> None:
        """`inline_scripts` are those of the page itself, which alone may run."""
        self.app = app
        self.token = token
        self.hosts = {f"{HOST}:{port}", f"localhost:{port}"}
        sockets = " ".join(f"ws://{host}" for host in sorted(self.hosts))
        digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()) for script in inline_scripts]
        scripts = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
        self.headers = {
            "Content-Security-Policy": (
                f"default-src 'self'; script-src 'self' {scripts}; "
                f"connect-src 'self' {sockets}; style-src 'self' 'unsafe-inline'; "
                "img-src 'self' data: blob:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'"
            ),
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in self.hosts or headers.get("origin", f"http://{host}") != f"http://{host}":
            return False
        token = scope["path"].lstrip("/").partition("/")[0]
        return hmac.compare_digest(token.encode(errors="replace"), self.token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in self.headers.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan" or self._admits(scope):
            await self.app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await PlainTextResponse(REFUSAL, status_code=403)(scope, receive, send_with_headers)
