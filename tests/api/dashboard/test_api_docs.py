from playwright.sync_api import expect

from tests.api.test_examples import IN_PAGE_ORDER, promised_status
from tests.rigs.service import token_entry


def open_docs(page, service):
    # The service builds its document at the first call, which on a busy machine outlasts the browser's patience.
    service.http.get(f"{service.url}/openapi.json").raise_for_status()
    page.goto(f"{service.url}/docs")


def test_the_api_docs_render_offline_and_their_first_example_succeeds(serve, page):
    service = serve(workers=False)
    open_docs(page, service)
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    first = page.locator(".opblock").first
    first.locator(".opblock-summary-control").click()
    expect(first.locator("textarea")).to_contain_text("worker-1")
    first.get_by_role("button", name="Execute").click()
    expect(first.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    assert service.http.get(f"{service.url}/v1/clusters/example").json()["live_instances"] == 3


def test_each_example_runs_in_the_order_shown_under_a_token_for_a_pattern(serve, page):
    token = {**token_entry("secret", "admin", ["prod"]), "cluster_patterns": ["team-a-*"]}
    service = serve({}, config={"cluster_patterns": {"team-a-*": {}}, "tokens": [token]})
    open_docs(page, service)
    blocks = page.locator(".opblock")
    expect(blocks).to_have_count(len(IN_PAGE_ORDER))
    with page.expect_response("**/openapi.json"):
        page.get_by_label("The examples' cluster").fill(" team-a- ")
        page.keyboard.press("Enter")
    page.locator(".auth-wrapper button.authorize").click()
    page.locator(".modal-ux input").fill("secret")
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux button.btn-done").click()
    expect(blocks.locator(".opblock-summary-description")).to_have_text(
        [entry[2]["summary"] for entry in IN_PAGE_ORDER]
    )
    for block, (path, _, operation) in zip(blocks.all(), IN_PAGE_ORDER, strict=True):
        if "rather than on this page" in operation.get("description", ""):
            continue
        # Swagger draws slowly, and a real click would wait each time for the page to stand still.
        block.locator(".opblock-summary-control").dispatch_event("click")
        block.locator("button.execute").dispatch_event("click")
        status = block.locator(".live-responses-table tbody .response-col_status")
        expect(status, path).to_have_text(str(promised_status(operation)))
        block.locator(".opblock-summary-control").dispatch_event("click")
