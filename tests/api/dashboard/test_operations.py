"""What the pages say of operations, and offer for them."""

import re

from playwright.sync_api import expect

from tests.rigs.updates import installing, joined, node_id, running


def row(page, operation_id):
    return page.get_by_role("row").filter(has=page.get_by_role("cell", name=operation_id, exact=True))


def test_a_drain_under_way_is_draining_in_local_time_and_cancel_says_that_it_goes_on(serve, gcs, page, visit):
    gcs.add_node(node_id("a"), busy=True)
    service = serve({"gcs_address": gcs.address})
    service.send(running("a"))
    service.client.drain_instance("a")
    visit(service, "operations", query="state=live")
    expect(row(page, "op-1").locator(".badge")).to_have_text("draining")
    expect(row(page, "op-1")).to_contain_text(re.compile(r"is stopped at \d+ \w+ \d{4}"))
    page.get_by_role("button", name="Cancel op-1").click()
    expect(page.get_by_role("dialog")).to_contain_text("cannot undo")
    page.get_by_role("button", name="Cancel the drain").click()
    expect(page.get_by_text("No operations match")).to_be_visible()
    visit(service, "operations", "op-1")
    expect(page.locator(".attempt .badge")).to_have_text("cancelled")


def test_with_the_adapter_cancel_loses_the_machine_and_ray_replaces_it(service, page, visit):
    service.client.report_autoscaler({"session_name": "first"})
    service.send(installing("a"))
    visit(service, "operations", "op-1")
    page.get_by_role("button", name="Cancel op-1").click()
    expect(page.get_by_role("dialog")).to_contain_text("The machine will be lost")
    page.get_by_role("button", name="Cancel the install").click()
    expect(page.locator("main")).to_contain_text("replaces the node")
    expect(page.locator("main button")).to_have_count(0)


def test_an_address_finds_a_retry_and_what_it_retried_which_link_to_each_other(service, page, visit):
    service.send(installing("a", address="10.0.3.17"), installing("b"))
    service.client.cancel_operation("op-1")
    service.client.retry_operation("op-1")
    service.send(joined("a"))
    visit(service, "operations")
    page.get_by_label("Id or address").fill("3.17")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_contain_text(["an operator", "Ray's autoscaler"])
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody button")).to_have_count(0)
    row(page, "op-1").get_by_role("link", name="op-3").click()
    expect(page.locator("h1")).to_have_text("Install op-3")
    page.get_by_role("link", name="op-1").click()
    expect(page.locator("h1")).to_have_text("Install op-1")


def test_output_has_colours_one_line_for_a_bar_its_cut_and_its_last_words(serve, page, visit):
    farewell = r"printf \\r100%%\\n\<b\>last; exit 1"
    steps = [
        f"trap '{farewell}' TERM",
        "seq 20000",
        r"printf '\033[1;31mno disk\033[0m\n 5%%\r 10%%'",
        "sleep 300 & wait",
    ]
    service = serve({"runner": "local", "install": {"commands": ["; ".join(steps)]}})
    service.send(installing("a", cloud_instance_id=f"vm-{service.port}"))
    visit(service, "operations", "op-1")
    expect(page.locator("pre")).to_contain_text(re.compile(r"20000\nno disk\n 10%$"))
    expect(page.locator(".attempt")).to_contain_text("The start of this output was cut")
    colour = "(element) => getComputedStyle(element).color"
    assert page.locator("pre span").evaluate(colour) != page.locator("pre").evaluate(colour)
    service.client.cancel_operation("op-1")
    expect(page.locator("pre")).to_contain_text(re.compile(r"20000\nno disk\n100%\n<b>last$"))
    expect(page.locator("pre span")).to_have_text("no disk")
