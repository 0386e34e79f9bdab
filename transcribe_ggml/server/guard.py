"""Who may use the server."""

import hmac
import ipaddress
from collections.abc import Container
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import ApiError
from .settings import Settings

KEY_PROTOCOL = "bearer."  # and the key, since a browser cannot give a WebSocket headers


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def offered_keys(scope: Scope, headers: Headers) -> list[bytes]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    protocols = (name.removeprefix(KEY_PROTOCOL) for name in scope.get("subprotocols", ()))
    return [token.encode("latin-1").strip()] * (scheme.lower() == "bearer") + list(map(unquote_to_bytes, protocols))


class Guard:
    """Middleware. `keyless` are the paths that anyone may read, and `plain` those with whisper-server's errors."""

    def __init__(self, app: ASGIApp, settings: Settings, keyless: Container[str], plain: Container[str]) -> None:
        self.app, self.settings, self.keyless, self.plain = app, settings, keyless, plain
        self.names = {name.lower() for name in ("localhost", settings.host, *settings.allow_host)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self.denial(scope)
        await (error.response(scope["path"] in self.plain) if error else self.app)(scope, receive, send)

    def denial(self, scope: Scope) -> ApiError | None:
        headers, key = Headers(scope=scope), self.settings.api_key
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        # Any site can point a name of its own at this address, and then counts as our origin. It cannot know a key.
        if not (key or (name := host_name(host)) in self.names or is_address(name)):
            advice = "use its address, or start it with --allow-host NAME"
            return ApiError(403, f"this server does not answer to the name {name!r}; {advice}", "host_not_allowed")
        if origin not in (None, f"http://{host}", f"https://{host}", *self.settings.allow_origin):
            advice = "start it with --allow-origin ORIGIN"
            return ApiError(403, f"pages of {origin!r} may not use this server; {advice}", "origin_not_allowed")
        if not key or (scope.get("method") in ("GET", "HEAD") and scope["path"] in self.keyless):
            return None
        if not any(hmac.compare_digest(offered, key.encode()) for offered in offered_keys(scope, headers)):
            return ApiError(401, "the API key is missing or wrong; send Authorization: Bearer KEY", "invalid_api_key")
        return None
