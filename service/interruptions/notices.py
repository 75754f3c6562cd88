"""Read a notice in the neutral form, or as AWS, Azure or GCP sends it."""

import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

import structlog
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from nodekeeper.protocol.watches import AZURE_KINDS
from schemas import limits
from schemas.errors import Code
from schemas.fields import NO_NUL, Name, is_too_small_for_time, parse_time
from schemas.interruptions import NeutralNotice, NoticeKind
from service.errors import invalid, invalid_field

log = structlog.get_logger()
_AWS_WARNING_SECONDS = 120
_GCP_WARNING_SECONDS = 30
_AWS_KINDS: dict[str, NoticeKind] = {
    "EC2 Spot Instance Interruption Warning": "preemption",
    "EC2 Capacity Reservation Instance Interruption Warning": "preemption",
    "EC2 Instance Rebalance Recommendation": "rebalance",
}


@dataclass(frozen=True)
class Notice:
    machine: str
    kind: NoticeKind
    source: str
    occurred_at: float
    deadline: float | None
    event_id: str | None = field(default=None, compare=False)
    # The event has begun, so its deadline is only the time at which we heard that.
    under_way: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Withdrawal:
    # None for every machine that the event was announced for.
    machine: str | None
    kind: NoticeKind
    source: str
    occurred_at: float
    event_id: str | None = None
    # Events of the machine that still stand.
    spared: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Irrelevant:
    machine: str | None
    reason: str


Message = Notice | Withdrawal | Irrelevant


def _cloud_time(value: Any) -> float | None:
    """Azure and AWS Health write times as HTTP dates."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str) and value.strip()[:1].isalpha():
        with suppress(ValueError, OverflowError):
            moment = parsedate_to_datetime(value)
            value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return parse_time(value)


_CloudTime = Annotated[float | None, BeforeValidator(_cloud_time)]
_EventId = Annotated[str, Field(max_length=limits.REASON_LENGTH, pattern=NO_NUL)] | None
_FEW = Field(max_length=limits.NOTICES_PER_MESSAGE, fail_fast=True)
# In base64, which leaves room for the largest of Google's log entries.
_ENVELOPE_LENGTH = 1024 * 1024


class _AwsEntity(BaseModel):
    entityValue: Annotated[str, Field(min_length=1)]
    status: str = ""


class _AwsDetail(BaseModel):
    instance_id: Name | None = Field(None, alias="instance-id")
    action: str = Field("", alias="instance-action")
    termination_time: _CloudTime = Field(None, alias="instance-termination-time")
    eventArn: _EventId = None
    service: str = ""
    eventTypeCategory: str = ""
    statusCode: str = ""
    startTime: _CloudTime = None
    affectedEntities: Annotated[list[_AwsEntity], _FEW] = []


class _AwsEvent(BaseModel):
    detail_type: Name = Field(alias="detail-type")
    time: _CloudTime = None
    detail: _AwsDetail = _AwsDetail.model_validate({})


class _AzureEvent(BaseModel):
    EventId: _EventId = None
    EventType: Name
    Resources: Annotated[list[Name], _FEW] = []
    NotBefore: _CloudTime = None


class _AzureDocument(BaseModel):
    Events: Annotated[list[_AzureEvent], _FEW]


class _GcpMaintenance(BaseModel):
    windowStartTime: _CloudTime = None


class _GcpStatus(BaseModel):
    message: str = ""


class _GcpPayload(BaseModel):
    methodName: Name
    metadata: _GcpMaintenance = _GcpMaintenance()
    status: _GcpStatus = _GcpStatus()
    resourceName: Annotated[str, Field(max_length=2_000, pattern=r"^[^\x00]*$")] = ""


class _GcpEntry(BaseModel):
    protoPayload: _GcpPayload
    timestamp: _CloudTime = None


def read_notices(body: Any, now: float, sender: str | None = None) -> list[Message]:
    """`sender` is the machine whose own Azure document this is."""
    if not isinstance(body, dict):
        raise invalid_field("body", "must be one JSON object")
    if isinstance(body.get("message"), dict):
        body = _open_envelope(body["message"])
    try:
        if "detail-type" in body:
            notices = _read_aws(_AwsEvent.model_validate(body), now)
        elif "Events" in body:
            notices = _read_azure(_AzureDocument.model_validate(body), now, sender)
        elif "protoPayload" in body:
            notices = _read_gcp(_GcpEntry.model_validate(body), now)
        else:
            notices = [_read_neutral(NeutralNotice.model_validate(_without_harmless_mistakes(body)), now)]
    except ValidationError as error:
        raise invalid(error.errors()) from None
    _check_count(len(notices))
    return notices


def _check_count(machines: int) -> None:
    if machines > limits.NOTICES_PER_MESSAGE:
        raise invalid_field(
            "body", f"the limit is {limits.NOTICES_PER_MESSAGE:,} machines in one notice", Code.LIMIT_EXCEEDED
        )


def _open_envelope(message: dict[str, Any]) -> dict[str, Any]:
    """A Pub/Sub push subscription wraps the log entry."""
    with suppress(ValueError, TypeError, RecursionError):
        if len(data := message.get("data", "")) > _ENVELOPE_LENGTH:
            raise invalid_field("message.data", f"the limit is {_ENVELOPE_LENGTH:,} characters", Code.LIMIT_EXCEEDED)
        if isinstance(entry := json.loads(base64.urlsafe_b64decode(data)), dict):
            return entry
    raise invalid_field("message.data", "must be a JSON log entry in base64")


def _without_harmless_mistakes(body: dict[str, Any]) -> dict[str, Any]:
    """A notice is not refused for a wrong time if that does not decide when the node goes."""
    if body.get("withdrawn") or body.get("kind") == "rebalance":
        spare = "deadline"
    elif body.get("deadline") is not None:
        spare = "occurred_at"
    else:
        return body
    if not is_too_small_for_time(body.get(spare)):
        return body
    log.warning("notice_time_ignored", field=spare, hint="give a time like 2026-01-31T12:00:00Z, or Unix seconds")
    return {**body, spare: None}


def _read_neutral(notice: NeutralNotice, now: float) -> Message:
    at, deadline = min(notice.occurred_at or now, now), notice.deadline
    if notice.withdrawn:
        return Withdrawal(notice.cloud_instance_id, notice.kind, "neutral", at, notice.event_id)
    if notice.kind == "rebalance":
        deadline = None
    elif deadline == 0:
        raise invalid_field("deadline", "must be a time like 2026-01-31T12:00:00Z, not seconds from now")
    elif deadline is None:
        if notice.kind == "maintenance":
            raise invalid_field("deadline", "is required for maintenance: give the time at which it starts")
        deadline = at + _AWS_WARNING_SECONDS
    return Notice(notice.cloud_instance_id, notice.kind, "neutral", at, deadline, notice.event_id)


def _read_aws(event: _AwsEvent, now: float) -> list[Message]:
    detail, sent_at = event.detail, now if event.time is None else event.time
    if kind := _AWS_KINDS.get(event.detail_type):
        if detail.instance_id is None:
            raise invalid_field("detail.instance-id", "is required")
        # Hibernation begins at once.
        warning = 0 if detail.action == "hibernate" else _AWS_WARNING_SECONDS
        deadline = max(sent_at + warning, detail.termination_time or 0) if kind == "preemption" else None
        return [Notice(detail.instance_id, kind, "aws", min(sent_at, now), deadline)]
    if (event.detail_type, detail.service, detail.eventTypeCategory) != ("AWS Health Event", "EC2", "scheduledChange"):
        return [Irrelevant(detail.instance_id, "This AWS event does not announce the loss of an EC2 instance.")]
    return _read_aws_health(detail, min(sent_at, now))


def _read_aws_health(detail: _AwsDetail, at: float) -> list[Message]:
    closed = detail.statusCode == "closed"
    if closed and not detail.affectedEntities:
        return [Withdrawal(None, "maintenance", "aws", at, detail.eventArn)]
    messages: list[Message] = []
    for entity in detail.affectedEntities:
        # An entity is an instance id, or an ARN that ends in one.
        machine = _last_part(entity.entityValue)
        if closed or entity.status == "RESOLVED":
            messages.append(Withdrawal(machine, "maintenance", "aws", at, detail.eventArn))
        elif detail.startTime is None:
            raise invalid_field("detail.startTime", "is required for a scheduled change")
        else:
            messages.append(Notice(machine, "maintenance", "aws", at, detail.startTime, detail.eventArn))
    return messages


def _read_azure(document: _AzureDocument, now: float, sender: str | None) -> list[Message]:
    _check_count(sum(len(event.Resources) for event in document.Events))
    messages: list[Message] = []
    for event in document.Events:
        kind = AZURE_KINDS.get(event.EventType)
        # NotBefore is blank once the event has started.
        deadline = now if event.NotBefore is None else event.NotBefore
        messages += [
            Notice(machine, kind, "azure", min(deadline, now), deadline, event.EventId, event.NotBefore is None)
            if kind
            else Irrelevant(machine, f"An Azure {event.EventType} does not take the machine away.")
            for machine in event.Resources
        ]
    # Azure withdraws an event by leaving it out, and the document does not say whose it is.
    if sender is not None:
        listed = frozenset(event.EventId for event in document.Events if sender in event.Resources)
        messages.append(Withdrawal(sender, "maintenance", "azure", now, spared=frozenset(filter(None, listed))))
    return messages


def _read_gcp(entry: _GcpEntry, now: float) -> list[Message]:
    payload, at = entry.protoPayload, now if entry.timestamp is None else entry.timestamp
    machine, method = _last_part(payload.resourceName), payload.methodName.rpartition("compute.instances.")[2]
    if method not in ("preempted", "upcomingMaintenance"):
        return [Irrelevant(machine or None, "This GCP log entry is neither a preemption nor upcoming maintenance.")]
    if not machine:
        raise invalid_field("protoPayload.resourceName", "is required")
    if method == "preempted":
        return [Notice(machine, "preemption", "gcp", min(at, now), at + _GCP_WARNING_SECONDS)]
    # Only the message's text says that a maintenance window is over.
    if re.search(r"(?i)\b(?:completed|cancell?ed)\b", payload.status.message):
        return [Withdrawal(machine, "maintenance", "gcp", min(at, now))]
    if payload.metadata.windowStartTime is None:
        return [Irrelevant(machine, "This GCP log entry has no protoPayload.metadata.windowStartTime.")]
    return [Notice(machine, "maintenance", "gcp", min(at, now), payload.metadata.windowStartTime)]


def _last_part(path: str) -> str:
    return path.rpartition("/")[2].replace("\0", "")[: limits.NAME_LENGTH]
