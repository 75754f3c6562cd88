import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client import generate_latest

from api.calls import Call, by_name, router_for, rules
from api.metrics.clusters import cluster_lines
from api.metrics.quotas import quota_lines
from api.metrics.scrape import render
from api.routes.quotas import read_quotas
from schemas.clusters import Probe
from schemas.errors import Code

router = APIRouter(tags=["service"], generate_unique_id_function=by_name)
guarded = router_for("service", prefix="")


@router.get("/healthz", summary="Check that the process is alive")
async def get_health() -> Probe:
    """It does not touch the database, so an outage there restarts no replica."""
    return Probe()


@router.get("/readyz", summary="Check that this replica can write", openapi_extra=rules(Code.DATABASE_UNAVAILABLE))
async def get_readiness(request: Request) -> Probe:
    await request.app.state.runtime.heartbeat.require_ready()
    return Probe()


@guarded.get("/metrics", response_class=PlainTextResponse, summary="Get metrics for Prometheus")
async def get_metrics(call: Call, request: Request) -> Response:
    """Only for the clusters that this token may see."""
    clusters = await call.read_each(await call.listed_clusters(), cluster_lines)
    own = await asyncio.to_thread(generate_latest, request.app.state.metrics.registry)
    pieces = render(clusters, last=quota_lines(await read_quotas(call)) + own)
    return StreamingResponse(pieces, media_type="text/plain; version=0.0.4; charset=utf-8")
