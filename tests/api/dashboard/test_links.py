"""No link ends on an empty list."""

from urllib.parse import unquote

from playwright.sync_api import expect

from service.upkeep.retention import prune
from tests.api.dashboard.test_views import leak, rows
from tests.rigs.updates import allocated, installing, launch_failed, running, stop_requested, update

SECTIONS = ("overview", "problems", "instances", "availability", "demand", "costs", "operations", "events")
# A switcher redraws the page that it is on.
LINKS = """[...document.querySelectorAll("main a[href^='#/']:not(.switcher a)")].map((link) => link.hash)"""


def follow(page, address):
    page.evaluate("(address) => { location.hash = address }", address)
    page.evaluate(
        """async (address) => {
            const { session } = await import("./assets/live/session.js");
            const failed = () => session.route.address === address && session.failure;
            while (session.dataAddress !== address && !failed()) await new Promise(requestAnimationFrame);
            await new Promise(requestAnimationFrame);
        }""",
        address,
    )


def is_dead_end(page, address):
    """A list must have rows, and the page of one thing must have found it."""
    is_list = address.partition("?")[0].count("/") == 3
    return not page.locator("main tbody tr, main .problems li" if is_list else "main h1").count()


def test_every_link_of_a_rich_cluster_leads_somewhere(serve, page, visit):
    types = {name: {"hourly_cost": 1} for name in ("gpu", "never-launched", "long-gone")}
    service = serve({"node_types": types}, workers=False)
    service.send(launch_failed("ancient", "long-gone"))
    service.advance(15 * 86_400)
    service.send(running("fine"), running("idle"), stop_requested("idle"), leak("lost"), allocated("old", "replaced"))
    service.send(allocated("heir", cloud_instance_id="vm-old"))
    for number in range(3):
        service.send(launch_failed(f"refused{number}", "sold-out"))
        name = f"broken{number}"
        service.send(allocated(name, "bad-image"), [update(name, "RAY_INSTALLING", handled=True)])
        service.send([update(name, "RAY_INSTALL_FAILED"), update(name, "TERMINATED")])
    service.write(prune)
    service.client.put_resource_request("job", [{"GPU": 1}], ttl_seconds=3_600)
    service.http.put("/worker-groups/gang", json={"num_workers": 1}).raise_for_status()
    decision = {"kind": "passed_over", "node_type": "never-launched", "count": 1, "reason": "why", "applied": False}
    service.client.send_decisions([decision])

    visit(service)
    starts = [f"#/clusters/prod/{section}" for section in SECTIONS] + ["#/clusters"]
    waiting, seen, dead_ends = list(starts), set(starts), []
    while waiting:
        follow(page, address := waiting.pop())
        if is_dead_end(page, address):
            dead_ends.append(address)
        waiting += (new := set(page.evaluate(LINKS)) - seen)
        seen |= new
    assert dead_ends == []
    followed = unquote(" ".join(seen))
    assert "type=sold-out" in followed and "events?status=RAY_INSTALL_FAILED" in followed


def test_the_type_whose_only_launch_failed_leads_to_that_launch(service, page, visit):
    service.send(launch_failed("a", "gpu-spot"))
    visit(service)
    page.get_by_role("link", name="gpu-spot").click()
    expect(rows(page, "Instances")).to_contain_text(["ALLOCATION_FAILED"])


def test_failed_installs_of_our_own_lead_to_their_operations(serve, page, visit):
    service = serve({"runner": "local", "install": {"commands": ["exit 3"], "max_attempts": 1}})
    for name in "abc":
        # The local runner skips an install if any raylet on this machine has the same cloud id.
        service.reaches(*service.send(installing(name, cloud_instance_id=f"vm-{service.port}-{name}")), "failed")
    service.send([update(name, "RAY_INSTALL_FAILED") for name in "abc"])
    visit(service)
    expect(page.locator(".problems")).to_contain_text("Read the output of a failed install")
    page.get_by_role("link", name="See failed installs").click()
    expect(rows(page, "Operations")).to_have_count(3)
