from fastapi import Response

from api.calls import Call, router_for
from schemas.steering import DecisionBatch, Decisions
from service.steering.decisions import read_decisions, record_decisions

router = router_for("steering")


@router.post("/steering/decisions", status_code=204, summary="Report what steering did")
async def send_decisions(call: Call, batch: DecisionBatch) -> Response:
    """The adapter sends these. The advice that it follows is in `GET /v1/clusters/{cluster}/availability`."""
    return await call.commit(lambda change: record_decisions(change, batch))


@router.get("/steering/decisions", response_model=Decisions, summary="Get the latest decisions")
async def get_decisions(call: Call) -> Response:
    return await call.reply(read_decisions)
