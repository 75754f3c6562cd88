"""What a confirmation says, and how long it stays."""

import pytest
from playwright.sync_api import expect

from service.errors import DatabaseUnavailable
from tests.api.dashboard.test_actions import TOKENS, act, sign_in
from tests.rigs.updates import running


@pytest.fixture
def in_tokyo(page):
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})


def test_a_refusal_is_in_local_time_and_names_no_http_verb(service, page, visit, in_tokyo):
    service.send(running("a"))
    visit(service, "instances", "a")
    page.get_by_role("button", name="Drain a").click()
    service.client.protect_instance("a", until="2099-01-01T20:00:00Z")
    page.get_by_role("dialog").get_by_role("button", name="Drain").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text(
        "The node is protected until 2 Jan 2099, 05:00:00 GMT+9; end its protection first."
    )


def test_an_outage_is_told_without_idempotency_keys_and_another_choice_can_follow_a_lost_reply(service, page, visit):
    service.send(running("a"))
    visit(service, "instances", "a")
    outage, dialog = DatabaseUnavailable("down"), page.get_by_role("dialog")

    def fail_after_the_commit(route):
        route.fetch()
        route.fulfill(status=503, json={"code": outage.code.slug, "detail": outage.detail})

    page.route("**/drain", fail_after_the_commit, times=1)
    act(page, "Drain a")
    expect(dialog).to_contain_text("database is unavailable, busy or full. This may or may not have been done.")
    expect(dialog).not_to_contain_text("Idempotency")
    dialog.get_by_label("Time for running work").select_option("120")
    dialog.get_by_role("button", name="Drain").click()
    expect(dialog).to_have_count(0)
    assert len(service.events("operation.rescheduled")) == 1


@pytest.mark.parametrize("how", ["signed out", "revoked"])
def test_a_dialog_closes_with_the_right_to_act(serve, page, how):
    service = serve({}, config={"tokens": TOKENS}, token="admin-secret", workers=False)
    service.send(running("a"))
    page.goto(f"{service.url}/#/clusters/prod/instances/a")
    sign_in(page, "admin-secret")
    page.get_by_role("button", name="Drain a").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    if how == "revoked":
        service.reload({"tokens": TOKENS[1:], "clusters": {"prod": {}}})
    else:
        page.locator("button", has_text="Sign out").dispatch_event("click")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.get_by_label("Token")).to_be_focused()
