"""Why a launch failed, read from the cloud's own words. The codes are those that each cloud documents."""

import re
from dataclasses import dataclass

from schemas.availability import FailureKind

_MESSAGE_LENGTH = 1_000
# Ray's own preamble holds the node type's name, which must not be taken for a cause.
_PREAMBLE = re.compile(r"(?:launch failed with )?Failed to launch \d+ nodes of type .{0,255}? with request id \S*: ?")
# KubeRay's provider turns a launch down for its own reasons, before any machine is looked for.
_NO_FAILURE = re.compile(r"There are workers to be deleted|capped by maxReplicas")
# In order: Azure wraps a specific code in a general one, such as InvalidTemplateDeployment.
_CODES: dict[FailureKind, tuple[str, ...]] = {
    "capacity": (
        # AWS
        r"Insufficient(?:Instance|Host|ReservedInstance|Volume|Address)?Capacity",
        "UnfulfillableCapacity",
        "ReservationCapacityExceeded",
        # Ray tries each subnet and reports only the last one's answer, which may be from a zone that lacks the type.
        "not supported in your requested Availability Zone",
        # GCP
        r"\w*RESOURCE_POOL_EXHAUSTED\w*",
        "STOCKOUT",
        "does not have enough resources available",
        "is currently unavailable in the",
        "no more capacity in the zone",
        # Azure
        r"(?:Zonal|Constrained)?AllocationFailed",
        r"Overconstrained(?:Zonal)?AllocationRequest",
        "SkuNotAvailable",
        # Kubernetes, and Ray's own timeouts
        "Unschedulable",
        "failed to allocate cloud instance after",
    ),
    # Before quotas, as the clouds word a limit on calls like a limit on machines.
    "throttled": (
        # AWS
        "RequestLimitExceeded",
        r"\w*Throttl(?:ed|ing)\w*",
        # GCP
        r"(?:user)?Rate[ _]?Limit[ _]?Exceeded",
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED",
        r"limit '[^']{0,100}(?:requests|queries) per (?:minute|100 seconds)",
        # Azure and Kubernetes
        r"Too ?Many ?Requests",
    ),
    "quota": (
        r"\w*LimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "QUOTA_EXCEEDED",
        r"\w*QuotaExceeded",
        "PublicIPCountLimitReached",
        "RegionDoesNotAllowProvisioning",
        "quota",
    ),
    "permission": (
        "UnauthorizedOperation",
        r"AuthFailure(?:\.\w+)?",
        "InvalidClientTokenId",
        "OptInRequired",
        "PendingVerification",
        "AccountDisabled",
        "RequestExpired",
        "TagPolicyViolation",
        r"AccessDenied\w*",
        r"\(Blocked",
        "Unable to locate credentials",
        "PERMISSION_DENIED",
        r"Required '[\w.]+' permission",
        "SERVICE_ACCOUNT_ACCESS_DENIED",
        r"(?:Linked)?AuthorizationFailed",
        r"InvalidAuthenticationToken\w*",
        "RequestDisallowedByPolicy",
        "Forbidden",
        "Unauthorized",
    ),
    "configuration": (
        # Case matters here: these are codes, and not the English words.
        r"(?-i:Invalid[A-Z][\w.]+)",
        r"(?-i:Unsupported\w*)",
        r"(?-i:[A-Z]\w+NotFound)",
        r"(?:Missing|Unknown)Parameter",
        "ValidationError",
        "SpotMaxPriceTooLow",
        "InsufficientFreeAddressesInSubnet",
        "INVALID_ARGUMENT",
        "RESOURCE_NOT_FOUND",
        r"IP_SPACE_EXHAUSTED\w*",
        "Invalid value for field",
        r"The resource '[^']{1,500}' was not found",
        "SubnetIsFull",
        "MissingSubscriptionRegistration",
        "OperationNotAllowed",
    ),
}
_PATTERNS = {kind: re.compile(rf"(?i)(?<!\w)(?:{'|'.join(codes)})(?!\w)") for kind, codes in _CODES.items()}

REMEDIES: dict[FailureKind, str] = {
    "capacity": "The cloud has none of these to give now. Add node types of other sizes or zones that fit the work.",
    "throttled": "The cloud limits how often it is called, and Ray tries again. If that lasts, call it less.",
    "quota": "Ask the cloud for a higher quota, or free some of it.",
    "permission": "Give the head's cloud identity the permission that the message names.",
    "configuration": "Correct this type's settings in the `ray up` file or the RayCluster.",
    "unknown": "Read the autoscaler's log on the head.",
}


@dataclass(frozen=True)
class FailureCause:
    kind: FailureKind
    message: str

    @property
    def is_own(self) -> bool:
        """Whether it lies with this cluster's account or settings, and says nothing of the pool."""
        return self.is_refusal or self.kind == "throttled"

    @property
    def is_refusal(self) -> bool:
        """Whether trying again is of no use until someone changes something."""
        return self.kind in ("quota", "permission", "configuration")


def read_cause(details: str | None) -> FailureCause | None:
    """None if nothing was asked of a cloud, so that nothing failed."""
    text = " ".join(_PREAMBLE.sub("", (details or "")[: 4 * _MESSAGE_LENGTH], count=1).replace("\0", "").split())
    if _NO_FAILURE.search(text):
        return None
    kind: FailureKind = next((kind for kind, pattern in _PATTERNS.items() if pattern.search(text)), "unknown")
    return FailureCause(kind, text[:_MESSAGE_LENGTH] or "No cause was given.")
