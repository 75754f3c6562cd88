from typing import Annotated

from fastapi import Query, Response

from api.calls import CLUSTER_PATH, Call, router_for
from api.parameters import Ranked
from schemas.clusters import AutoscalerReport, Caller, Cluster, ClusterPage, History
from service.explanations.history import read_history
from service.explanations.summary import summarize
from service.updates.heartbeats import record_report

router = router_for("clusters", prefix="")


@router.get("/v1/clusters", response_model=ClusterPage, summary="List the clusters that this token may see")
async def list_clusters(call: Call, paging: Ranked) -> Response:
    names, cursor = paging.cut(await call.visible_clusters())
    page = ClusterPage(items=await call.runtime.store.read_each(names, summarize), next_cursor=cursor)
    return Response(page.model_dump_json(), media_type="application/json")


@router.get(CLUSTER_PATH, response_model=Cluster, summary="Get a cluster at a glance")
async def get_cluster(call: Call) -> Response:
    return await call.reply(summarize)


@router.get(f"{CLUSTER_PATH}/history", response_model=History, summary="Get counts, scores and demand over time")
async def get_history(call: Call, seconds: Annotated[float, Query(ge=1, le=366 * 86_400)] = 3_600) -> Response:
    """Sampled within 10 s of a change, and whenever a score has drifted by 0.05. Thinned to about 240 points."""
    return await call.reply(lambda view: read_history(view, seconds))


@router.put(f"{CLUSTER_PATH}/autoscaler", status_code=204, summary="Report that the autoscaler is alive")
async def report_autoscaler(call: Call, report: AutoscalerReport) -> Response:
    """The adapter sends this every few seconds. Its node types tell Nodekeeper which demand cannot fit."""
    return await call.commit(lambda change: record_report(change, report), priority="urgent")


@router.get("/v1/caller", summary="Get this token's name, role and scope")
async def get_caller(call: Call) -> Caller:
    return call.caller
