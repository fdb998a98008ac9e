"""The console's application: its files, its API and the metrics."""

import gzip
import json
from functools import cache
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from plotly.offline import get_plotlyjs
from starlette import exceptions

from floodline.console.api import api_routes
from floodline.console.pages import page_routes
from floodline.console.state import Desk, ForbiddenError, NotFoundError
from floodline.errors import InputError
from floodline.sensor.metrics import CONTENT_TYPE, render_metrics
from floodline.store.database import StoreError
from floodline.views.console import joined_files, shell
from floodline.views.text import printable

_SCRIPT = "text/javascript"
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: HTTPStatus.NOT_FOUND,
    ForbiddenError: HTTPStatus.FORBIDDEN,
    StoreError: HTTPStatus.SERVICE_UNAVAILABLE,
    InputError: HTTPStatus.BAD_REQUEST,
    RequestValidationError: HTTPStatus.BAD_REQUEST,
    exceptions.HTTPException: HTTPStatus.BAD_REQUEST,
}


class _AsciiJson(JSONResponse):
    """Text from outside can hold what UTF-8 cannot."""

    def render(self, content: object) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


def make_app(desk: Desk) -> FastAPI:
    # FastAPI's own documentation loads scripts from outside, and its telemetry follows the environment.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        default_response_class=_AsciiJson,
        telemetry={"auto_configure": False},
    )
    app.include_router(api_routes(desk))
    app.include_router(page_routes(desk))
    for kind in _STATUSES:
        app.add_exception_handler(kind, _explain)
    plotly_path = f"/plotly-{version('plotly')}.js"

    @app.get("/")
    def front() -> Response:
        return HTMLResponse(shell(plotly_path))

    @app.get("/console.css")
    def style() -> Response:
        return Response(joined_files("base.css", "report.css", "console/console.css"), media_type="text/css")

    @app.get("/console.js")
    def script() -> Response:
        return Response(joined_files("base.js", "console/console.js"), media_type=_SCRIPT)

    @app.get(plotly_path)
    def plotly() -> Response:
        """Only browsers want it, perhaps over a flooded link."""
        headers = {"Content-Encoding": "gzip", "Cache-Control": "max-age=31536000, immutable"}
        return Response(_packed_plotly(), headers=headers, media_type=_SCRIPT)

    @app.get("/metrics")
    def metrics() -> Response:
        if desk.is_sensor_silent:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "the sensor does not answer")
        return Response(render_metrics(desk.status), media_type=CONTENT_TYPE)

    return app


@cache
def _packed_plotly() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), 3)


def _explain(request: Request, error: Exception) -> Response:
    status, why = next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
    if isinstance(error, exceptions.HTTPException):
        status, why = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        why = f"{fault['loc'][-1]}: {fault['msg']}"
    return _AsciiJson({"error": printable(why)}, status)
