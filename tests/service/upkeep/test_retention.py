from service.upkeep import retention
from tests.rigs.tables import row_counts
from tests.rigs.updates import allocated, installing, launch_failed, launched, running, update


def test_a_year_of_churn_leaves_the_database_no_larger_than_a_month_does_but_for_its_daily_costs(service, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 4)
    service.send(launched("steady"))
    sizes = []
    for month in range(12):
        for name in (f"{month}-{number}" for number in range(5)):
            service.send(
                installing(name), launch_failed(f"f{name}"), running(f"heir{name}", cloud_instance_id=f"vm-{name}")
            )
            service.client.send_interruption({"cloud_instance_id": f"vm-{name}", "kind": "preemption"})
            service.send([update(f"heir{name}", "TERMINATED")])
        service.advance(30 * 86_400)
        while service.write(retention.prune):
            pass
        sizes.append(row_counts(service.store.database))
    assert [size.pop("daily_costs") for size in sizes][-1] >= 360
    assert sizes[0] == sizes[-1]
    assert (sizes[-1]["instances"], sizes[-1]["operations"], sizes[-1]["idempotency_keys"]) == (1, 0, 0)
    assert len(service.client.get_instance("steady")["history"]) == 4
    assert service.http.get("/events?after=0").json()["code"] == "cursor_expired"
    service.send(allocated("new"))
    assert [event["instance_id"] for event in service.events()] == ["new"]


def test_retention_keeps_what_is_recent_or_live(service):
    (install,) = service.send(installing("live"))
    service.advance(15 * 86_400)
    service.send(launch_failed("recent"))
    service.write(retention.prune)
    assert [item["instance_id"] for item in service.client.list_instances()] == ["live", "recent"]
    assert service.client.get_operation(install)["state"] == "pending"
    assert len(service.events("instance.")) == 3
