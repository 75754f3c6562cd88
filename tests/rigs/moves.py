"""What a head reports of its moves, and what the service then says."""

from service.steering.moves import follow_moves

PRICES = {"spot": {"market": "spot", "hourly_cost": 1}, "steady": {"market": "on_demand", "hourly_cost": 4}}


def report(service, moves, min_workers=0, **more):
    types = {"spot": {"resources": {"GPU": 1}}, "steady": {"resources": {"GPU": 1}, "min_workers": min_workers}}
    service.client.report_autoscaler({"node_types": types, "moves": moves, **more})


def back(name, **fields):
    return {"kind": "return", "cloud_instance_id": f"vm-{name}", **fields}


def replace(name, **fields):
    return back(name, kind="replace", **fields)


def merge(name, **fields):
    return back(name, kind="consolidate", **fields)


def moves(service, *keys):
    return [tuple(move[key] for key in keys) if keys else move["state"] for move in service.client.list_moves()]


def plan(service):
    return service.client.get_availability()["steering"]


def drained(service):
    return [drain["instance_id"] for drain in service.client.list_operations()]


def wakes_agent(service):
    return service.write(lambda change: follow_moves(change) or "agent" in change.topics)
