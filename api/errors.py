"""Errors as RFC 9457 problem details."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope

from nodekeeper.protocol.claims import ClaimLost
from schemas.errors import Code
from service.errors import ServiceError, invalid

MEDIA_TYPE = "application/problem+json"
# Close the connection, so that a load balancer can send the retry to another replica.
_ASK_ANOTHER = {"Retry-After": "2", "Connection": "close"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: _ASK_ANOTHER}


def error_response(error: ServiceError, scope: Scope, headers: dict[str, str] | None = None) -> Response:
    code = error.code
    body = {
        "type": f"urn:nodekeeper:error:{code.slug}",
        "title": code.title,
        "status": code.status,
        "code": code.slug,
        "detail": error.detail,
        "request_id": scope.get("request_id", ""),
        "errors": [],
        **error.extra,
    }
    # Escaped to ASCII, since a field's name may hold a lone surrogate that UTF-8 cannot carry.
    return Response(json.dumps(body), code.status, headers or _HEADERS.get(code.status), MEDIA_TYPE)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def refused(request: Request, error: ServiceError) -> Response:
        # Break the traceback's reference cycle, which would keep a large body until the next full collection.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        return error_response(error, request.scope)

    @app.exception_handler(ClaimLost)
    async def claim_lost(request: Request, error: ClaimLost) -> Response:
        refusal = ServiceError(Code.CLAIM_LOST, "The operation was cancelled, or has been claimed again.")
        return error_response(refusal, request.scope)

    @app.exception_handler(RequestValidationError)
    async def not_valid(request: Request, error: RequestValidationError) -> Response:
        errors: list[Any] = [{**item, "loc": item["loc"][1:]} for item in error.errors()]
        return error_response(invalid(errors), request.scope)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405:
            refusal = ServiceError(Code.METHOD_NOT_ALLOWED, f"This path does not take {request.method}; see /docs.")
            return error_response(refusal, request.scope, {"Allow": _allowed_methods(request, error)})
        return error_response(ServiceError(Code.NOT_FOUND, "There is no such route; see /docs."), request.scope)


def _allowed_methods(request: Request, error: HTTPException) -> str:
    """Starlette names only the methods of the first route with this path."""
    documented = request.app.openapi()["paths"].get(getattr(request.scope.get("route"), "path", ""), {})
    return ", ".join(method.upper() for method in documented) or (error.headers or {}).get("Allow", "GET")
