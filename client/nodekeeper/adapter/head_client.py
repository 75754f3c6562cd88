"""A client that says which head it speaks for."""

from typing import Any

from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.client import Client


class HeadClient(Client):
    def greet(self, greeting: dict[str, Any], head: str | None = None) -> str:
        """Claim the cluster's name. Returns the token for its jobs."""
        self._transport.headers[HEAD_HEADER] = head or greeting["session_name"]
        return str(self._call("PUT", self._path("/head"), greeting, key="")["job_token"])

    def ask_for_room(self, request: dict[str, Any]) -> dict[str, Any]:
        return dict(self._call("POST", self._path("/head/room"), request, key=""))

    def say_farewell(self, ended: str, by_ray_stop: bool = False) -> None:
        self._call("POST", self._path("/head/farewell"), {"ended": ended, "by_ray_stop": by_ray_stop}, key="")
