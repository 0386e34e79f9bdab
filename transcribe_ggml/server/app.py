"""The routes."""

from functools import partial
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles

from ..text.languages import LANGUAGE_NAMES
from . import live, openai
from .calls import SPAN_HEADERS, Endpoint
from .errors import ApiError, api_error
from .guard import Guard
from .service import Service

PAGE = Path(__file__).with_name("page")
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_file(path: Path, request: Request) -> Response:
    return FileResponse(path, headers=PAGE_HEADERS, media_type=PAGE_TYPES[path.suffix])


def info(service: Service, request: Request) -> Response:
    """What the page needs to offer."""
    pool = service.pool
    return JSONResponse(
        {
            "models": [{"name": name, "languages": pool.languages(name)} for name in pool.names()],
            "language_names": LANGUAGE_NAMES,
            "language": service.options.language,
            "max_upload": service.settings.max_upload,
        }
    )


def create_app(service: Service) -> Starlette:
    settings, root = service.settings, service.settings.request_path
    plain = {root + path: handler for path, handler in settings.routes.items()}

    def metrics(request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def models(request: Request) -> Response:
        return openai.models(service.pool, request.path_params.get("name"))

    def refuse(request: Request, error: Exception) -> Response:
        return api_error(error).response(request.scope["path"] in plain)

    keyless = [Route(f"{root}/health", lambda request: JSONResponse({"status": "ok"}))]
    if not (settings.public and (settings.public / "index.html").exists()):
        keyless.append(Route(f"{root}/", partial(page_file, PAGE / "index.html")))
        keyless += [Route(f"{root}/page/{path.name}", partial(page_file, path)) for path in PAGE.iterdir()]
    routes: list[BaseRoute] = [
        *(Route(path, Endpoint(service, handler, plain=True), methods=["POST"]) for path, handler in plain.items()),
        Route(f"{root}/v1/audio/transcriptions", Endpoint(service, openai.transcriptions), methods=["POST"]),
        Route(f"{root}/v1/audio/translations", Endpoint(service, openai.translations), methods=["POST"]),
        Route(f"{root}/v1/models", models),
        Route(root + "/v1/models/{name:path}", models),
        Route(f"{root}/transcribe", Endpoint(service, live.transcribe), methods=["POST"]),
        WebSocketRoute(f"{root}/live", partial(live.live, service)),
        Route(f"{root}/info", partial(info, service)),
        Route(f"{root}/metrics", metrics),
        *keyless,
    ]
    if settings.public:
        routes.append(Mount(root, StaticFiles(directory=settings.public, html=True)))
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allow_origin,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["Retry-After", *SPAN_HEADERS.values()],
    )
    guard = Middleware(Guard, settings, {route.path for route in keyless}, plain)
    return Starlette(
        routes=routes, middleware=[cors, guard], exception_handlers={HTTPException: refuse, ApiError: refuse}
    )
