"""The metrics of this replica alone."""

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector


class ProcessMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.latency = Histogram(
            "nodekeeper_http_request_duration_seconds",
            "HTTP requests, but for the event feed, whose requests wait on purpose.",
            ["method", "route", "status"],
            buckets=(0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10),
            registry=self.registry,
        )
