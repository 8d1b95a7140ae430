"""A page of another site can neither read nor change anything, although no tokens are set."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from tab import OTHER_NAME

# Each says what the page learnt: the answer's text, or "refused" if the browser kept it.
CALL = """([url, options]) =>
  fetch(url, { method: "POST", body: '{"subscription":"billing"}', ...options })
    .then(async (answer) => `${answer.status} ${await answer.text()}`, () => "refused")"""
AS_THE_CONSOLE = {"headers": {"Content-Type": "application/json", "Ackgate-Console": "1"}}


class Blank(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title><body>")

    def log_message(self, *_) -> None:
        pass


@pytest.fixture
def port():
    """Of a server with a blank page."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def assert_unchanged(gateway) -> None:
    assert gateway.status()["state"] != "paused"
    assert gateway.cli_json("audit") == []


# To a browser, another port of the gateway's own host is the same site.
@pytest.mark.parametrize("host", [OTHER_NAME, "127.0.0.1"])
def test_calls_forms_and_frames_get_nothing(context, orders, serve, port, host):
    gateway = serve()
    console = f"http://{gateway.http_address}/console/"
    page = context.new_page()
    page.goto(f"http://{host}:{port}/")

    for url in (f"{console}api/GetStatus", f"{console}api/Pause"):
        assert page.evaluate(CALL, [url, AS_THE_CONSOLE]) == "refused"
        assert page.evaluate(CALL, [url, {}]) == "refused"
        # This one is sent without asking first, and its answer is hidden from the page.
        assert page.evaluate(CALL, [url, AS_THE_CONSOLE | {"mode": "no-cors"}]) in ("0 ", "refused")
    for path in ("/v1/subscriptions/billing", "/metrics"):
        read = [f"http://{gateway.http_address}{path}", {"method": "GET", "body": None}]
        assert page.evaluate(CALL, read) == "refused"

    with page.expect_event("requestfailed") as frame:
        page.set_content(f'<iframe src="{console}"></iframe>')
    assert frame.value.failure == "net::ERR_BLOCKED_BY_RESPONSE"

    # As plain text, this form's one field reads as JSON.
    page.set_content(
        f"""<form method="post" enctype="text/plain" action="{console}api/Pause">
        <input name='{{"subscription":"billing","note":"' value='"}}'><button>Go</button></form>"""
    )
    with page.expect_response("**/api/Pause") as answer:
        page.get_by_role("button").click()
    assert answer.value.status == 403
    assert_unchanged(gateway)


def test_a_site_whose_name_comes_to_mean_the_gateway_gets_nothing(context, orders, serve):
    """As after DNS rebinding, the page and the gateway have one origin."""
    gateway = serve()
    page = context.new_page()
    port = gateway.http_address.split(":")[1]

    page.goto(f"http://{OTHER_NAME}:{port}/console/")
    expect(page.get_by_role("main")).to_contain_text("only at localhost or at an IP address")
    answers = [
        page.evaluate(CALL, ["/console/api/GetStatus", AS_THE_CONSOLE]),
        page.evaluate(CALL, ["/console/api/Pause", AS_THE_CONSOLE]),
        page.evaluate(CALL, ["/v1/subscriptions/billing", {"method": "GET", "body": None}]),
        page.evaluate(CALL, ["/metrics", {"method": "GET", "body": None}]),
    ]
    assert [answer[:3] for answer in answers] == ["403"] * 4
    assert_unchanged(gateway)

    # It is the name alone that is refused.
    page.goto(f"http://localhost:{port}/console/")
    assert page.evaluate(CALL, ["/console/api/Pause", AS_THE_CONSOLE]) == "200 {}\n"
    gateway.wait_status(state="paused")


def test_a_link_from_another_site_opens_the_console(context, orders, serve, port):
    """An alert or a dashboard may link to a page. No address changes anything."""
    gateway = serve()
    page = context.new_page()
    page.goto(f"http://{OTHER_NAME}:{port}/")
    address = f"http://{gateway.http_address}/console/#/subscriptions/billing"
    page.set_content(f'<a href="{address}">Look</a>')
    page.get_by_role("link").click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    assert_unchanged(gateway)
