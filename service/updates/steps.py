"""Move instances in memory, with all that follows from each step, then store the lot at once."""

from collections import Counter, defaultdict
from functools import cached_property

from schemas.instances import InstanceUpdate, Status
from service.database.bulk import Values, save_differences
from service.database.change import Change
from service.instances.queries import ids_on_machines, instance_rows, values_of
from service.instances.rules import BOOTING, JOINED, WITHOUT_MACHINE, InstanceRecord, supersedes
from service.instances.tables import instances
from service.interruptions.notice_drains import follow_notices, hand_over_notices
from service.interruptions.records import load_notices
from service.operations.following import follow_status, follow_supersession, provide_operation
from service.operations.records import OperationSet
from service.quotas.shares import note_use
from service.steering.advice import announce_changes
from service.steering.stand_ins import mark_stand_ins
from service.updates.evidence import Evidence

# Updates with no time of their own are spaced by this, so that their order can be told from their times.
_TICK = 1e-6
_LAUNCH_ENDS: tuple[Status, ...] = ("RAY_RUNNING", "ALLOCATION_FAILED", "ALLOCATION_TIMEOUT")


class Steps:
    def __init__(self, change: Change, updates: list[InstanceUpdate]) -> None:
        self._change = change
        self._clock = change.now
        self._changed: dict[str, InstanceRecord] = {}
        self._evidence = Evidence(change)
        self._launches: list[InstanceRecord] = []
        self._stored: dict[str, Values] = {}
        self.records: dict[str, InstanceRecord] = {}
        self._load({update.instance_id for update in updates})
        self._load(
            {key for key in ids_on_machines(change, self._contested_machines(updates)) if key not in self.records}
        )
        self._by_machine: defaultdict[str, dict[str, InstanceRecord]] = defaultdict(dict)
        for record in self.records.values():
            if record.cloud_instance_id:
                self._by_machine[record.cloud_instance_id][record.instance_id] = record
        self._operations = OperationSet(change)
        with_machine = [key for key, record in self.records.items() if record.status not in WITHOUT_MACHINE]
        self._operations.load_live(with_machine)

    def _load(self, ids: set[str]) -> None:
        for row in instance_rows(self._change, ids):
            record = InstanceRecord(*row)
            self._stored[record.instance_id], self.records[record.instance_id] = row, record

    def _contested_machines(self, updates: list[InstanceUpdate]) -> set[str]:
        """The cloud instances for which one of these updates could supersede an older record."""
        machines = set()
        for update in updates:
            stored = self.records.get(update.instance_id)
            known = stored.cloud_instance_id if stored else None
            machine = update.cloud_instance_id or known
            if machine and (machine != known or update.new_instance_status in ("RAY_RUNNING", "RAY_STOP_REQUESTED")):
                machines.add(machine)
        return machines

    def take(self, update: InstanceUpdate) -> None:
        """Apply an update that the rules allow."""
        self._move(update, jump=False)

    def jump(self, entry: InstanceUpdate) -> bool:
        """Set an instance as a snapshot gives it. Returns whether that changed anything."""
        record = self.records.get(entry.instance_id)
        if record is None or record.status != entry.new_instance_status:
            self._move(entry, jump=True)
            return True
        before = values_of(record)
        self._count(record, -1)
        record.take_fields(entry)
        self._supersede_others(record)
        self._count(record, 1)
        if acted := provide_operation(self._operations, record, entry):
            self._follow_notices(record)
        if values_of(record) == before and not acted:
            return False
        self._changed[record.instance_id] = record
        self._change.wake("stirred")
        return True

    def save(self) -> list[str]:
        """Returns the ids of the operations that were created."""
        self._operations.save()
        # Update the advice first, so that marking stand-ins sees this batch's own failures.
        if self._evidence.save():
            announce_changes(self._change)
        mark_stand_ins(self._change, self._launches)
        rows = ((self._stored.get(key), values_of(record)) for key, record in self._changed.items())
        save_differences(self._change.db, instances, rows)
        note_use(self._change)
        return self._operations.created

    def _move(self, update: InstanceUpdate, jump: bool) -> None:
        change, status = self._change, update.new_instance_status
        self._clock += _TICK
        at = self._clock if update.occurred_at is None else update.occurred_at
        record = self.records.get(update.instance_id)
        previous = record.status if record else None
        if record is None:
            position = change.counters.last_event + 1
            record = InstanceRecord(change.cluster, update.instance_id, position, at, status, at)
            self.records[record.instance_id] = record
            if status == "QUEUED":
                self._launches.append(record)
        else:
            self._count(record, -1)
            # Check for a stand-in again, as the shortage may be reported just after the launch that it caused.
            if status == "RAY_RUNNING" and record.requested_at is not None and previous in BOOTING:
                self._launches.append(record)
        # A live install does not count as ended by us, since this very step is about to cancel it.
        ended_operation = None if self._operations.live(record.instance_id) else record.operation_id
        record.status, record.status_since, record.operation_id = status, at, None
        record.take_fields(update)
        self._changed[record.instance_id] = record
        data = {
            "status": status,
            "previous": previous,
            "instance_type": record.instance_type,
            "details": update.details or "",
            "jump": jump,
        }
        change.emit("instance.updated", data, record.instance_id, at)
        self._supersede_others(record)
        self._count(record, 1)
        if not jump:
            self._evidence.note(record, previous, update, ended_operation)
        if status == "REQUESTED":
            record.requested_at, record.overdue_at = at, None
        elif status in _LAUNCH_ENDS:
            record.requested_at = None
        if jump or status not in ("QUEUED", "REQUESTED"):
            follow_status(self._operations, record, update)
            if previous not in JOINED:
                self._follow_notices(record)

    def _count(self, record: InstanceRecord, amount: int) -> None:
        if record.superseded_by is None:
            self._change.tallies["instances", record.instance_type or "", record.status] += amount

    def _supersede_others(self, record: InstanceRecord) -> None:
        if not record.cloud_instance_id:
            return
        rivals = self._by_machine[record.cloud_instance_id]
        rivals[record.instance_id] = record
        if len(rivals) == 1:
            return
        for older in list(rivals.values()):
            if not older.live or older.cloud_instance_id != record.cloud_instance_id:
                del rivals[older.instance_id]
            elif supersedes(record, older):
                self._supersede(older, record)

    def _supersede(self, older: InstanceRecord, newer: InstanceRecord) -> None:
        change = self._change
        self._count(older, -1)
        # Retention counts from `status_since`, and must not remove a long-running record at once.
        older.superseded_by, older.status_since = newer.instance_id, change.now
        newer.inherit(older)
        self._changed[older.instance_id] = older
        change.emit("instance.superseded", {"superseded_by": newer.instance_id}, older.instance_id)
        follow_supersession(self._operations, older, newer)
        if notices := self._notices.pop(older.instance_id, None):
            self._notices[newer.instance_id] += notices
            hand_over_notices(change, load_notices(change, [older.instance_id]), newer)

    @cached_property
    def _notices(self) -> defaultdict[str, int]:
        """The number of notices of each record, in one query, so that superseding many records needs none each."""
        return defaultdict(int, Counter(notice.instance_id for notice in load_notices(self._change, self.records)))

    def _follow_notices(self, record: InstanceRecord) -> None:
        if record.interruption_kind is not None and record.status in ("RAY_INSTALLING", *JOINED):
            follow_notices(self._operations, record)
