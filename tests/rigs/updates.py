"""Status updates as Ray sends them: sparse, with only what each status needs."""

import hashlib


def node_id(name):
    return hashlib.sha224(name.encode()).hexdigest()


def update(instance_id, status, **fields):
    return {"instance_id": instance_id, "new_instance_status": status, **fields}


def requested(name, node_type="gpu", launch=None, **fields):
    return [
        update(name, "QUEUED", upsert=True, instance_type=node_type, **fields),
        update(name, "REQUESTED", instance_type=node_type, launch_request_id=launch or f"launch-{name}", **fields),
    ]


def allocated(name, node_type="gpu", **fields):
    """Creates the instance if it does not exist. Its machine is vm-NAME."""
    machine = {"cloud_instance_id": f"vm-{name}", "node_kind": "WORKER", "instance_type": node_type}
    return [update(name, "ALLOCATED", upsert=True, **{**machine, **fields})]


def installing(name, node_type="gpu", **fields):
    return [*allocated(name, node_type, **fields), update(name, "RAY_INSTALLING")]


def joined(name, **fields):
    return [update(name, "RAY_RUNNING", **{"ray_node_id": node_id(name), **fields})]


def running(name, node_type="gpu", **fields):
    return allocated(name, node_type, **fields) + joined(name)


def launched(name, node_type="gpu", launch=None, **fields):
    """A launch that works."""
    return requested(name, node_type, launch, **fields) + allocated(name, node_type, **fields) + joined(name, **fields)


def launch_failed(name, node_type="gpu", launch=None, **fields):
    return [*requested(name, node_type, launch, **fields), update(name, "ALLOCATION_FAILED", **fields)]


def stop_requested(name, cause="IDLE", ray_node_id=None, **fields):
    request = {"cause": cause, "ray_node_id": ray_node_id or node_id(name)}
    return [update(name, "RAY_STOP_REQUESTED", termination_request=request, **fields)]


def restarted(first_name, name, **fields):
    """An autoscaler that has restarted finds the machine of `first_name`, and gives it a new id."""
    machine = allocated(name, cloud_instance_id=f"vm-{first_name}", **fields)
    return machine + joined(name, ray_node_id=node_id(first_name))
