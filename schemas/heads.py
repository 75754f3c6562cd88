"""The messages by which a head claims its cluster's name, and gives it up."""

from typing import Literal

from pydantic import BaseModel, Field

from schemas.demand import Shape
from schemas.fields import Name, Reason, Reply

# The features assumed for a head that names none. Never add to this list.
BASIC_FEATURES = ["install", "drain", "stop", "start_group", "stop_group"]


class Versions(BaseModel):
    """In all that a head says of itself, unknown fields are ignored, as a newer client may send some."""

    ray_version: Name | None = None
    client_version: Name | None = None


class Greeting(Versions):
    # Ray's name for this life of the head.
    session_name: Name
    # A digest of where its GCS listens. Two sessions with the same place cannot both be running.
    place: Name
    agent: bool = False
    # Whether that agent can install nodes.
    installs: bool = False
    features: list[Name] = Field(BASIC_FEATURES, max_length=100)


class Welcome(Reply):
    job_token: str


class Absence(Versions):
    """Why Ray's own autoscaler runs in place of ours."""

    reason: Reason
    # Whether the cause is the age of the head's Ray, Python or client.
    outdated: bool = False


class Farewell(BaseModel):
    # What has stopped along with the autoscaler.
    ended: Literal["nothing", "head", "all"]
    # True for `ray stop`, the first step of `ray down`. If the machine stays up, a second farewell has false.
    by_ray_stop: bool = False


class Detached(Reply):
    # What a job has asked of Ray directly. Only this is to stay in Ray's resource constraint.
    job_request: list[Shape]
