from fastapi import Response

from api.calls import Call, CallContext, router_for
from schemas.quotas import Quotas
from service.quotas.listing import list_quotas

router = router_for("quotas", prefix="")


@router.get("/v1/quotas", response_model=Quotas, summary="Get each quota's use, and who waits")
async def get_quotas(call: Call) -> Response:
    """Those that this token's clusters are under. The totals are of all clusters, but only its own are named."""
    return Response((await read_quotas(call)).model_dump_json(), media_type="application/json")


async def read_quotas(call: CallContext) -> Quotas:
    store = call.runtime.store
    if not store.settings.quotas:
        return Quotas(items=[], currency=store.settings.currency)
    async with call.turn_to_read():
        return await store.query(lambda db: list_quotas(db, store.settings, store.clock(), call.caller))
