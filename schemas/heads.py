"""A head's hold on its cluster's name."""

from typing import Literal

from pydantic import BaseModel

from schemas.fields import Name, Reply

HEAD_HEADER = "Nodekeeper-Head"


class Greeting(BaseModel):
    """Unknown fields are ignored, as a newer client may send some."""

    # Ray's name for this life of the head.
    session_name: Name
    # A digest of where its GCS listens. Two lives of a head in one place cannot both be running.
    place: Name
    agent: bool = False
    # Whether that agent can install nodes.
    installs: bool = False


class Welcome(Reply):
    job_token: str


class Farewell(BaseModel):
    # What has stopped along with the autoscaler.
    ended: Literal["nothing", "head", "all"]
