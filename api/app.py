"""The application factory."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI

from api import client_wheel, pages
from api.bodies import Intake
from api.errors import handle_errors
from api.metrics.process import ProcessMetrics
from api.middleware import Observed, ReloadableCors
from api.openapi import build_document
from api.replies import Unsent
from api.routes import (
    availability,
    clusters,
    costs,
    demand,
    events,
    explanations,
    heads,
    instances,
    interruptions,
    operations,
    probes,
    quotas,
    savings,
    steering,
    worker_groups,
)
from service.runtime import Runtime

# Routes are tried in order, and most requests come from heads.
_FEATURES = (
    heads,
    instances,
    interruptions,
    operations,
    demand,
    availability,
    steering,
    worker_groups,
    explanations,
    costs,
    savings,
    quotas,
    events,
    clusters,
)


def create_app(runtime: Runtime, *, any_host: bool = False) -> FastAPI:
    """`any_host` turns off the Host check that guards a service without tokens."""
    app = FastAPI(
        title="Nodekeeper",
        version=version("nodekeeper"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.runtime, app.state.any_host, app.state.metrics = runtime, any_host, ProcessMetrics()
    app.state.intake, app.state.unsent = Intake(), Unsent()
    others = (interruptions.central, probes.router, probes.guarded, pages.router, client_wheel.router)
    for router in (*(feature.router for feature in _FEATURES), *others):
        app.router.routes.extend(router.routes)
    handle_errors(app)
    app.add_middleware(ReloadableCors, origins=lambda: runtime.store.settings.cors_origins)
    app.add_middleware(Observed, latency=app.state.metrics.latency)
    app.openapi = cache(lambda: build_document(app))  # type: ignore[method-assign]
    return app
