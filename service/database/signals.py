"""Wake-ups within this process. They only make things faster: every waiter also polls."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from nodekeeper.base.background import Alarm

# "stirred" is any news of a cluster. The visit queue also finds it by polling, whichever process wrote it.
# "agent" is whatever a cluster's agent must hear of. Its operations, cancellations and demand go by that name too.
Topic = Literal["events", "operations", "cancellations", "demand", "stirred", "agent"]
# Called with the cluster, or with None if wake-ups may have been missed for any cluster.
Listener = Callable[[str | None], None]


class Signals:
    def __init__(self) -> None:
        self._listeners: defaultdict[tuple[Topic, str | None], set[Listener]] = defaultdict(set)

    @contextmanager
    def subscribe(self, listener: Listener, topic: Topic, cluster: str | None = None) -> Iterator[None]:
        key = (topic, cluster)
        self._listeners[key].add(listener)
        try:
            yield
        finally:
            self._listeners[key].discard(listener)
            if not self._listeners[key]:
                del self._listeners[key]

    @contextmanager
    def listen(self, topic: Topic, cluster: str | None = None) -> Iterator[Alarm]:
        alarm = Alarm()
        with self.subscribe(lambda _: alarm.set(), topic, cluster):
            yield alarm

    def publish(self, topic: Topic, cluster: str) -> None:
        for key in ((topic, cluster), (topic, None)):
            for listener in self._listeners.get(key, ()):
                listener(cluster)

    def publish_everywhere(self) -> None:
        for listeners in self._listeners.values():
            for listener in listeners:
                listener(None)
