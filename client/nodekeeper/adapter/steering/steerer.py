"""Stands in for Ray's scheduler, and calls it."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nodekeeper.adapter.steering import messages
from nodekeeper.adapter.steering.advice import AdviceCache
from nodekeeper.adapter.steering.choosing import Chooser, Tier
from nodekeeper.adapter.steering.decisions import DecisionLog, explain_launch
from nodekeeper.adapter.steering.launches import Launches
from nodekeeper.adapter.steering.messages import Machine
from nodekeeper.adapter.steering.needs import Need, RecentShapes, spare_needs
from nodekeeper.adapter.steering.passes import Passes
from nodekeeper.adapter.steering.replacing import Replacements
from nodekeeper.adapter.steering.returning import ClusterRoom, ReturnPlan, plan_return
from nodekeeper.adapter.steering.rounds import Round, within_limits

log = logging.getLogger("nodekeeper.adapter")

# How often a resting type is tried while nothing else can serve. With Ray's 5 s loop, never over 30 s.
_RETRY_SECONDS, _RETRY_REFUSED_SECONDS = 9, 20
_ERROR_SHOWN_SECONDS = 3_600


@dataclass(frozen=True)
class SteererContext:
    """What the steerer needs besides Ray's request."""

    publish: Callable[[dict[str, Any]], None]
    # The time to each draining node's deadline, by node id.
    seconds_left: Callable[[], Mapping[str, float]] = dict
    # The pods that Kubernetes has failed to place for too long.
    unschedulable: Callable[[], Collection[str]] = tuple
    # Waits briefly for advice that reflects all updates sent so far.
    catch_up: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.monotonic


class Steerer:
    def __init__(self, scheduler: Any, scratch: Any, advice: AdviceCache, context: SteererContext) -> None:
        """`scheduler` and `scratch` are both instances of Ray's scheduler. The second is for trial runs."""
        self._scheduler, self._scratch, self._advice, self._context = scheduler, scratch, advice, context
        self._passes, self._journal = Passes(scratch), DecisionLog(context.publish)
        self._shapes, self._launches = RecentShapes(), Launches()
        self._replacements = Replacements(self._shapes, context.seconds_left)
        self._spot_short_since: float | None = None
        self._returned: set[str] = set()
        # Stand-ins whose work has a running spot machine to go to.
        self.replaced: list[str] = []
        self._failure = "", float("-inf")

    @property
    def error(self) -> str | None:
        """The latest error of the past hour. A later good round does not clear it, as only some rounds may fail."""
        text, at = self._failure
        return text if self._context.clock() - at < _ERROR_SHOWN_SECONDS else None

    def schedule(self, request: Any) -> Any:
        self.replaced, plain = [], None
        try:
            if (this := self._begin(request)) is not None:
                if this.guidance.plan["acting"]:
                    return self._steer(self._scheduler, this)
                plain = self._scheduler.schedule(request)
                self._dry_run(this, messages.launches_of(plain))
        except Exception as error:
            log.exception("Steering failed, so this round is plain Ray's.")
            self._failure = repr(error)[:500], self._context.clock()
        return plain or self._scheduler.schedule(request)

    def _begin(self, request: Any) -> Round | None:
        pending, now = messages.pending_needs(request), self._context.clock()
        self._shapes.note([*messages.constraint_needs(request), *pending])
        if self._advice.current() is None:
            return None
        machines = messages.machines_of(request)
        self._launches.follow(machines, self._context.unschedulable(), now)
        self._returned &= {machine.id for machine in machines if machine.counts or machine.draining}
        if warned_types := self._replacements.follow(machines, pending, now, self._returned):
            # Only the service can tell a preemption from an operator's drain.
            for name in warned_types:
                self._advice.note_setback(name)
            self._context.catch_up()
        if (guidance := self._advice.current()) is None:
            return None
        self._launches.distrust(name for name, advice in guidance.node_types.items() if advice.state == "resting")
        request = within_limits(request, guidance.plan, machines)
        hanging, hidden = self._launches.hanging, {machine.id for machine in self._launches.hanging}
        machines = [machine for machine in machines if machine.id not in hidden]
        return Round(
            request,
            guidance.resting_too({machine.node_type for machine in hanging}, "Its last launch has not come."),
            now,
            machines,
            Counter(machine.node_type for machine in machines if machine.counts),
            Counter(machine.node_type for machine in hanging),
            pending,
            self._replacements.needs(None if guidance.plan["replace_on_notice"] else self._returned),
            spare_needs(guidance.plan["spare"], (config.resources for config in request.node_type_configs.values())),
        )

    def _dry_run(self, this: Round, rays_launches: Counter[str]) -> None:
        """Observe mode: say what would have been done."""
        chooser = self._chooser(this)
        if rays_launches or this.warned or this.spare or this.hanging or this.guidance.plan["returnable"]:
            self._steer(self._scratch, this)
            for name, count in (rays_launches - this.launches).items():
                if not chooser.changes_nothing:
                    instead = ", ".join(f"{n} x {other}" for other, n in this.launches.items()) or "nothing"
                    why = f"Steering would launch {instead} instead. {this.guidance[name].reason}"
                    self._say(this, "avoided", name, count, why)

    def _steer(self, scheduler: Any, this: Round) -> Any:
        chooser = self._chooser(this)
        reply = self._passes.run(scheduler, this.as_ray_is_to_see(chooser), chooser, this.warned + this.spare)
        if this.spare and this.is_crowded_out(reply):
            chooser = self._chooser(this)
            reply = self._passes.run(self._scratch, this.as_ray_is_to_see(chooser), chooser, this.warned)
        wanted = messages.launches_of(reply)
        crowded = self._settle_launches(this, chooser, wanted)
        self._time_shortage(this, wanted)
        for name, count in this.launches.items():
            work = chooser.chosen[name]
            if decision := explain_launch(name, work, this.guidance, this.node_types, this.warned, this.spare):
                self._say(this, decision[0], name, count, decision[1])
        awaiting = self._return_to_spot(this) if this.guidance.plan["returnable"] else set()
        self._launches.note_tries(this.launches, this.now)
        reply.to_launch = messages.launch_requests(this.launches)
        reply.to_terminate = self._keep_the_awaited(this, reply.to_terminate, awaiting)
        reply.to_terminate += self._give_up(this, wanted, crowded)
        for name in {*wanted, *this.launches} if hasattr(reply, "cluster_resources") else ():
            for resource, amount in this.node_types[name].resources.items():
                total = reply.cluster_resources.get(resource, 0)
                reply.cluster_resources[resource] = total + amount * (this.launches[name] - wanted[name])
        return reply

    def _settle_launches(self, this: Round, chooser: Chooser, wanted: Counter[str]) -> int:
        """Set the round's launches. Returns how many must wait because hanging launches use up `max_workers`."""
        due = [name for name, tier in chooser.tiers.items() if tier == Tier.DUE]
        minimum = Counter({name: this.node_types[name].min_worker_nodes for name in due}) - this.present
        allowed = Counter({name: count for name, count in wanted.items() if chooser.tiers[name].launches}) | minimum
        self._launches.note_tries(allowed, this.now)
        room, crowded = this.room, 0
        for name, count in sorted((allowed - this.hanging).items(), key=lambda item: chooser.tiers[item[0]]):
            if fitting := min(count, room):
                this.launches[name], room = fitting, room - fitting
            crowded += 0 if name in due else count - fitting
        return crowded

    def _keep_the_awaited(self, this: Round, endings: list[Any], awaiting: set[str]) -> list[Any]:
        """Drop the idle terminations of machines to which work is about to move."""
        if idle := {ending.instance_id for ending in endings if messages.is_for_idleness(ending)}:
            rooms = [(machine, machine.room(this.node_types)) for machine in this.machines if machine.id in idle]
            kept = idle & (awaiting | self._replacements.homes(rooms, this.now))
            return [ending for ending in endings if ending.instance_id not in kept]
        return endings

    def _chooser(self, this: Round) -> Chooser:
        guidance = this.guidance
        tiers = {name: self._tier(this, name) for name in this.node_types}
        twins: dict[object, list[str]] = {}
        for name, config in this.node_types.items():
            if guidance[name].market == "spot" and tiers[name] in (Tier.OPEN, Tier.DUE):
                twins.setdefault((tiers[name], getattr(config, "priority", 0), Need.of(config.resources)), []).append(
                    name
                )
        # Equal spot types take turns if `spread` is on, or if all have failed, so that one round tries each.
        turns = {
            name: key
            for key, names in twins.items()
            if len(names) > 1 and (guidance.plan["spread"] or all(guidance[name].doubtful for name in names))
            for name in names
        }
        on_demand = frozenset(name for name in tiers if guidance[name].state == "fallback")
        tried_at = {name: self._launches.tried_at(name) for name in tiers if tiers[name] == Tier.DUE}
        return Chooser(tiers, on_demand, turns, this.present.copy(), tried_at)

    def _tier(self, this: Round, name: str) -> Tier:
        advice = this.guidance[name]
        if advice.state == "blocked":
            return Tier.BLOCKED
        if advice.state == "resting":
            pause = _RETRY_REFUSED_SECONDS if advice.refused else _RETRY_SECONDS
            due = this.now >= self._launches.tried_at(name) + pause
            if advice.too_dear:
                return Tier.HELD if due else Tier.BLOCKED
            return Tier.DUE if due else Tier.RESTING
        waited = 0 if self._spot_short_since is None else this.now - self._spot_short_since
        if advice.too_dear or (advice.state == "fallback" and waited < this.guidance.plan["fallback_after_seconds"]):
            return Tier.HELD
        return Tier.FALLBACK if advice.state == "fallback" else Tier.OPEN

    def _time_shortage(self, this: Round, wanted: Counter[str]) -> None:
        spot = [name for name in this.node_types if this.guidance[name].market == "spot"]
        if any(wanted[name] for name in spot) and self._spot_short_since is None:
            self._spot_short_since = this.now
        elif not wanted and not any(map(self._launches.is_awaited, spot)):
            self._spot_short_since = None

    def _give_up(self, this: Round, wanted: Counter[str], crowded: int) -> list[Any]:
        """Cancel hanging launches once their work has other machines, or to make room. Until then they may land."""
        most = crowded if this.launches or self._launches.any_coming else crowded or this.hanging.total()
        if not (most and this.hanging):
            return []
        minimum = Counter({name: config.min_worker_nodes for name, config in this.node_types.items()}) - this.present
        surplus = this.hanging - (wanted | minimum)
        cancelled: list[Machine] = []
        for machine in self._launches.hanging:
            # Ray can cancel a request only while it is queued again.
            if surplus[machine.node_type] > 0 and machine.status != "REQUESTED" and len(cancelled) < most:
                surplus[machine.node_type] -= 1
                cancelled.append(machine)
        for name, count in Counter(machine.node_type for machine in cancelled).items():
            self._say(this, "gave_up", name, count, "The launch did not come, and its work no longer waits for it.")
        return [messages.cancellation(machine, "it did not come in time") for machine in cancelled]

    def _return_to_spot(self, this: Round) -> set[str]:
        """Adds its launches to the round's, and returns the machines that wait for work to move."""
        guidance, plan = this.guidance, this.guidance.plan
        spot = frozenset(name for name in this.node_types if guidance[name].market == "spot")
        headroom = {
            name: this.node_types[name].max_worker_nodes - this.present[name]
            for name in sorted(spot)
            if guidance[name].state == "open" and not guidance[name].too_dear
        }
        back = plan_return(
            ClusterRoom(this.machines, this.node_types, headroom, this.room, spot),
            plan["returnable"],
            plan["return_at_once"],
            this.pending + this.warned + this.spare,
            messages.constraint_needs(this.request),
            self._shapes,
        )
        if plan["acting"]:
            self.replaced = back.ready
            self._returned.update(back.ready)
        # Launch for the return only in a round with no other launches: waiting work comes first.
        if (back.work or back.reserved) and not this.launches:
            self._launch_for_return(this, back, headroom)
        return back.awaiting

    def _launch_for_return(self, this: Round, back: ReturnPlan, headroom: Mapping[str, int]) -> None:
        if any(self._launches.is_awaited(name) for name in headroom):
            return
        for_gpus = any(need.uses_gpus for need in (*back.work, *back.reserved))
        node_types = {
            name: replace(this.node_types[name], min_worker_nodes=0, max_worker_nodes=count)
            for name, count in headroom.items()
            if count > 0 and (for_gpus or not this.node_types[name].resources.get("GPU"))
        }
        alone = replace(
            this.request,
            node_type_configs=node_types,
            max_num_nodes=this.room,
            current_instances=[],
            resource_requests=messages.requests_for(back.work),
            gang_resource_requests=[],
            cluster_resource_constraints=messages.constraints_for(back.reserved),
        )
        wanted = messages.launches_of(self._scratch.schedule(alone))
        proven = {name: count for name, count in wanted.items() if self._launches.has_just_given(name, this.now)}
        for name, count in (proven or dict.fromkeys(list(wanted)[:1], 1)).items():
            this.launches[name] += count
            if proven:
                self._say(this, "return", name, count, "Spot has capacity again, and takes over from on-demand.")
            else:
                self._say(this, "probe", name, count, "One machine shows whether spot has capacity again.")

    def _say(self, this: Round, kind: str, node_type: str, count: int, reason: str) -> None:
        self._journal.add(kind, node_type, count, reason, applied=this.guidance.plan["acting"], now=this.now)
