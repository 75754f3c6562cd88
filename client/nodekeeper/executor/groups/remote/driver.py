"""The driver's side: one request a line on standard input, one reply a line on standard output.

It is run after actors.py, in the same globals, with `setup` already there.
"""

import json
import os
import sys
import threading
from collections import defaultdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodekeeper.executor.groups.remote.actors import SyncActor, WorkerActor

_POLL_SECONDS = 1
_CONNECT_SECONDS = 60


class Actions:
    """Each is safe to repeat."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._sync_class = ray.remote(SyncActor)
        for name in ("ping", "offer_address", "connect", "shut_down"):
            ray.method(concurrency_group="control")(getattr(WorkerActor, name))
        self._worker_class = ray.remote(concurrency_groups={"control": 4})(WorkerActor)
        self._handles: dict[str, Any] = {}

    def create_placement_group(
        self, name: str, bundle: dict[str, float], count: int, strategy: str, selector: dict[str, str]
    ) -> None:
        try:
            self._ray.util.get_placement_group(name)
        except ValueError:
            selectors = {"bundle_label_selector": [selector] * count} if selector else {}
            self._ray.util.placement_group([bundle] * count, strategy, name=name, lifetime="detached", **selectors)

    def create_sync_actor(self, name: str, size: int) -> None:
        # On the head, so that it keeps no worker node up and outlives any of them.
        self._create(
            self._sync_class,
            name,
            (size,),
            num_cpus=0,
            resources={"node:__internal_head__": 0.001},
            # Each worker may wait for a meeting and for a warning at once.
            max_concurrency=2 * size + 10,
        )

    def create_workers(
        self,
        names: list[str],
        rank_infos: list[dict[str, Any]],
        resources: dict[str, float],
        placement_group: str,
        sync_actor: str,
        job_id: str | None,
    ) -> None:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        placement = self._ray.util.get_placement_group(placement_group)
        custom = dict(resources)
        needs: dict[str, Any] = {
            "num_cpus": custom.pop("CPU", 0),
            "num_gpus": custom.pop("GPU", 0),
            "memory": custom.pop("memory", None),
        }
        import_path: list[str] = []
        if job_id:
            needs["runtime_env"], import_path = self._environment_of(job_id)
        for name, info in zip(names, rank_infos, strict=True):
            where = PlacementGroupSchedulingStrategy(placement, info["bundle"])
            arguments = (info, len(rank_infos), self._handles[sync_actor], job_id, import_path)
            self._create(self._worker_class, name, arguments, resources=custom, scheduling_strategy=where, **needs)

    def _environment_of(self, job_id: str) -> tuple[dict[str, Any], list[str]]:
        """A job's runtime_env, and the folders that Ray lets its workers import from."""
        jobs = self._ray._private.worker.global_worker.gcs_client.get_all_job_info(
            job_or_submission_id=job_id, skip_submission_job_info_field=True, skip_is_running_tasks_field=True
        )
        for job in jobs.values():
            if job.job_id.hex() == job_id:
                environment = json.loads(job.config.runtime_env_info.serialized_runtime_env or "{}")
                return environment, list(job.config.py_driver_sys_path)
        raise RuntimeError(f"this Ray cluster has no job with the job_id {job_id}")

    def _create(self, actor_class: Any, name: str, arguments: tuple[Any, ...], **options: Any) -> None:
        configured = actor_class.options(name=name, lifetime="detached", get_if_exists=True, **options)
        self._handles[name] = configured.remote(*arguments)

    def not_ready(self, names: list[str]) -> list[str]:
        pings = {self._handles[name].ping.remote(): name for name in names}
        ready, waiting = self._ray.wait(list(pings), num_returns=len(pings), timeout=_POLL_SECONDS)
        for ping in ready:
            try:
                self._ray.get(ping)
            except Exception as error:
                raise RuntimeError(f"{pings[ping]} died: {error}") from None
        return [pings[ping] for ping in waiting]

    def connect_workers(self, names: list[str], nodes: list[str], sync_actor: str, lead: float) -> dict[str, str]:
        """Tell every worker where rank 0 listens, and have it heed warnings. Returns the actors' ids by name."""
        workers = [self._handles[name] for name in names]
        self._ray.get(self._handles[sync_actor].watch.remote(nodes), timeout=_CONNECT_SECONDS)
        address = self._ray.get(workers[0].offer_address.remote(), timeout=_CONNECT_SECONDS)
        found = self._ray.get([worker.connect.remote(*address, lead) for worker in workers], timeout=_CONNECT_SECONDS)
        if found != list(enumerate(nodes)):
            raise RuntimeError("the placement group moved while its workers started")
        return {name: self._handles[name]._actor_id.hex() for name in (*names, sync_actor)}

    def call_hooks(self, names: list[str], patience: float) -> dict[str, str | None]:
        calls = {}
        for name in names:
            try:
                calls[self._ray.get_actor(name).shut_down.remote()] = name
            except ValueError:
                continue
        results = {}
        for call in self._ray.wait(list(calls), num_returns=len(calls), timeout=patience)[0] if calls else []:
            try:
                results[calls[call]] = self._ray.get(call)
            except Exception as error:
                results[calls[call]] = f"the worker died in its hook ({type(error).__name__})"
        return results

    def abandon(self, group: str) -> None:
        for name in [name for name in list(self._handles) if name.startswith(f"{group}/")]:
            del self._handles[name]


class Server:
    def __init__(self) -> None:
        self.actions: Actions | None = None
        self._output_lock = threading.Lock()
        self._group_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._abandoned: set[str] = set()

    def say(self, reply: dict[str, Any]) -> None:
        with self._output_lock:
            sys.stdout.write(f"@nodekeeper {json.dumps(reply)}\n")
            sys.stdout.flush()

    def listen(self) -> None:
        for line in sys.stdin:
            threading.Thread(target=self._answer, args=(json.loads(line),), daemon=True).start()
        # The service has gone. A clean exit would wait for Ray, which may be gone too.
        os._exit(0)

    def _answer(self, request: dict[str, Any]) -> None:
        reply, group = {"number": request["number"]}, request["group"]
        try:
            with self._group_locks[group] if group else threading.Lock():
                if request["action"] == "abandon":
                    self._abandoned.add(group)
                    request["arguments"]["group"] = group
                elif group in self._abandoned:
                    raise RuntimeError("the group is being shut down")
                reply["result"] = getattr(self.actions, request["action"])(**request["arguments"])
        except Exception as error:
            reply["error"] = " ".join(str(error).replace("\0", "").split())[:600].encode(errors="replace").decode()
        self.say(reply)


def main(setup: dict[str, Any]) -> None:
    server = Server()
    listener = threading.Thread(target=server.listen)
    listener.daemon = True
    listener.start()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if setup["token"]:
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=setup["token"])
    import ray

    ray.init(address=setup["address"], namespace=setup["namespace"], log_to_driver=False, logging_level="ERROR")
    server.actions = Actions(ray)
    server.say({"ready": True})
    listener.join()


if __name__ == "__main__":
    main(globals()["setup"])
