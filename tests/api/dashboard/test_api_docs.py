from playwright.sync_api import expect


def test_the_api_docs_render_offline_and_their_first_example_succeeds(serve, page):
    service = serve(workers=False)
    page.goto(f"{service.url}/docs")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    first = page.locator(".opblock").first
    first.locator(".opblock-summary-control").click()
    expect(first.locator("textarea")).to_contain_text("worker-1")
    first.get_by_role("button", name="Execute").click()
    expect(first.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    assert service.http.get(f"{service.url}/v1/clusters/example").json()["live_instances"] == 3
