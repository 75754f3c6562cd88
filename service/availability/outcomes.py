"""What became of an instance, as an observation of its node type."""

from service.availability.failures import FailureCause
from service.availability.rules import Observation
from service.instances.rules import InstanceRecord


def loss_of(instance: InstanceRecord, at: float) -> Observation:
    """The key makes it count once, whether we learn of it by a notice, by the machine vanishing, or both."""
    once = f"lost {instance.instance_id} {instance.position}"
    return Observation("preempted", instance.instance_type or "", at, once=once)


def failed_launch(instance: InstanceRecord, cause: FailureCause, at: float) -> Observation:
    suffix = " refused" if cause.is_refusal else " throttled" * cause.is_own
    once = (instance.launch_request_id or instance.instance_id) + suffix
    return Observation("launch_failed", instance.instance_type or "", at, once=once, cause=cause)
