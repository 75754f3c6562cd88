"""How a job on an attached cluster finds the service. The head leaves this in Ray's store, and in a file of its own."""

import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TypedDict, cast

NAME = "nodekeeper-for-jobs.json"


class ForJobs(TypedDict):
    url: str
    cluster: str
    token: str
    # A private CA's certificates, as PEM.
    certificates: str


def present_job_id() -> str | None:
    # Ray is not imported here: a program that has not imported it is no Ray job.
    ray = sys.modules.get("ray")
    return str(ray.get_runtime_context().get_job_id()) if ray is not None and ray.is_initialized() else None


def discover() -> ForJobs | None:
    text = None
    if present_job_id():
        text = import_module("ray.experimental.internal_kv")._internal_kv_get(NAME.encode())
    else:
        root = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
        with suppress(OSError):
            # Another user of the machine must not be able to point this one's programs elsewhere.
            if (path := Path(root, "ray", "session_latest", NAME)).stat().st_uid == os.getuid():
                text = path.read_bytes()
    return cast(ForJobs, json.loads(text)) if text else None
