"""The page that a server has for chatting with its team, in a real Chromium."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from queue import Queue

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from covey import CustomAgent, Runtime
from covey.server import Server
from support.front_desk import HOSTILE, PIECES, desk, gate, opened, tenant
from support.serving import TOKEN, command, served


@pytest.fixture(autouse=True)
def gates(tmp_path, monkeypatch):
    monkeypatch.setenv("COVEY_TEST_GATES", str(tmp_path))


def serve(store, port="0"):
    gates = {"COVEY_TEST_GATES": str(gate(""))}
    return command("serve", "support.front_desk:desk", "--store", store, "--port", port, **gates)


@contextmanager
def mounted(team=desk, **options):
    """The URL of a server under a prefix. It has a thread, because this thread's event loop is Playwright's."""
    server, urls, done = Server(team, Runtime(), **options), Queue(), Queue()

    @asynccontextmanager
    async def lifespan(app):
        async with server:
            yield

    async def run():
        async with served(Starlette(routes=[Mount("/teams/desk", server)], lifespan=lifespan)) as client:
            urls.put(f"{client.base_url}/teams/desk")
            await asyncio.to_thread(done.get)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, run())
        try:
            yield urls.get(timeout=30)
        finally:
            done.put(None)
            running.result()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message")).to_have_value("")


def expect_messages(page, *texts):
    expect(page.locator(".message > .text, .message > .prose")).to_have_text(list(texts))


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_both_pages_show_each_piece_as_it_is_written_and_hostile_text_as_text(page, shared_store_url):
    requested = []
    page.context.on("request", lambda request: requested.append(request.url))
    inspecting, listing = page.context.new_page(), page.context.new_page()
    with serve(shared_store_url) as (_, url), command("ui", "--store", shared_store_url, "--port", "0") as (_, ui):
        page.goto(url)
        say(page, "hostile")
        expect(page.locator(".badge")).to_have_text("completed")
        inspecting.goto(ui)
        inspecting.get_by_role("link", name="hostile").click()
        for prose in (page.locator(".message .prose"), page.locator(".step .prose"), inspecting.locator(".prose")):
            expect(prose.locator("strong")).to_have_text("bold")
            expect(prose.locator("p").first).to_have_text(HOSTILE.splitlines()[0])
            expect(prose).to_contain_text("[one](javascript:document.title='hacked')")
            expect(prose).to_contain_text("[1]: https://example.com/source")
            expect(prose.locator("pre")).to_have_text("</pre><b>code</b>")
            tags = prose.locator("*").evaluate_all("all => all.map((each) => each.localName)")
            assert set(tags) == {"p", "strong", "br", "a", "pre"}
            links = prose.locator("a").evaluate_all("all => all.map((each) => each.href)")
            assert links == ["https://example.com/pixel.png", "https://example.com/a%22onclick=%22b"]
        inspecting.get_by_label("Plain text").check()
        assert inspecting.locator(".prose").text_content() == HOSTILE

        say(page, "Where is my parcel?")
        expect(page.get_by_role("img", name="triage hands off to billing")).to_be_visible()
        expect(page.locator(".spend")).to_contain_text("≤ $0.")
        listing.goto(ui)
        expect(listing.locator("tr", has_text="running").locator("td").last).to_contain_text("$0.000")
        inspecting.goto(f"{ui}/{listing.get_by_role('link', name='parcel').get_attribute('href')}")
        expect(inspecting.locator(".side")).to_contain_text("Calls in flight have reserved $0.")
        expect(inspecting.locator(".gauge").first).to_contain_text("$0.000")

        # A paragraph becomes Markdown when it is whole.
        seen = ["Your", "Your **parcel**", "Your parcel left.", "Your parcel left.It comes"]
        for number, text in enumerate(seen):
            gate(str(number)).touch()
            expect(page.locator(".message .prose").last).to_have_text(text)
            expect(inspecting.locator(".step .prose")).to_have_text(text)
        page.reload()
        expect(page.locator(".message .prose").last).to_have_text(seen[-1])
        gate(str(len(PIECES) - 1)).touch()
        for each in (page, inspecting):
            expect(each.locator(".badge")).to_have_text("completed")
            expect(each.locator(".step .prose").last).to_have_text("Your parcel left.It comes on Monday.")
        expect(page.locator(".message")).to_have_count(4)
    assert all(each.startswith((f"{url}/", f"{ui}/")) for each in requested)
    assert "hacked" not in page.title() + inspecting.title()


def test_a_newcomer_answers_approves_through_a_restart_and_starts_a_new_chat(page, sqlite_url):
    with serve(sqlite_url) as (_, url):
        page.goto(url)
        say(page, "order")
        expect_messages(page, "order", "Which order?")
        say(page, "17")
        so_far = "order", "Which order?", "17", "The order is 17."
        expect_messages(page, *so_far)
        say(page, "refund")
        expect(page.get_by_label("invoice")).to_have_value("**A-1**")
        expect(page.get_by_label("amount")).to_have_value(str(2**53 + 1))
        page.get_by_label("amount").fill("25")
    expect(page.locator("#trouble")).to_contain_text("The server cannot be reached")
    page.get_by_label("Message").fill("Hello?")
    page.keyboard.press("Enter")
    expect(page.locator("form").get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.get_by_label("Message")).to_have_value("Hello?")

    with serve(sqlite_url, url.rpartition(":")[2]):
        page.reload()
        page.get_by_role("button", name="Approve").click()
        whole = [*so_far, "refund", "Let me look.", "Refunded 25 on A-1."]
        expect(page.locator(".message")).to_contain_text(whole)
        expect(page.locator(".card.question")).to_have_count(0)
        page.get_by_role("button", name="Show its run").first.click()
        expect(page.locator(".step.question")).to_contain_text("Which order?")

        page.get_by_role("link", name="New chat").click()
        expect(page.get_by_role("heading", name="Chat with desk")).to_be_visible()
        page.get_by_label("Earlier chats").select_option(label="order")
        expect(page.locator(".message")).to_contain_text(whole)


def test_a_run_is_tried_again_added_to_and_stopped_under_a_prefix(page):
    with mounted(token=TOKEN) as url:
        sign_in(page, url, TOKEN)
        say(page, "fail")
        expect(page.locator(".failure")).to_contain_text("The provider is down.")
        gate("mended").touch()
        page.get_by_role("button", name="Try again").click()
        expect_messages(page, "fail", "You said: fail")

        page.get_by_role("link", name="New chat").click()
        expect(page.locator(".welcome")).to_be_visible()
        say(page, "look")
        expect(page.locator(".step.tool")).to_contain_text("s3cret")
        say(page, "And hurry.")
        expect(page.locator(".message").last).to_contain_text("Not read yet")
        gate("look_up").touch()
        expect_messages(page, "look", "And hurry.", "You said: And hurry.")

        gate("0").touch()
        say(page, "parcel")
        expect(page.locator(".message").last).to_contain_text("Your")
        say(page, "Never mind.")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".badge")).to_have_text("cancelled")
        expect(page.get_by_label("Message")).to_have_value("Never mind.")


def test_a_reply_stays_when_the_user_has_spoken_during_it(page):
    gate("0").touch()
    with mounted() as url:
        page.goto(url)
        say(page, "parcel")
        expect_messages(page, "parcel", "Your")
        say(page, "Thanks.")
        for number in range(len(PIECES)):
            gate(str(number)).touch()
        expect(page.locator(".badge")).to_have_text("completed")
        expect_messages(page, "parcel", "Your parcel left.It comes on Monday.", "Thanks.", "You said: Thanks.")


def test_a_message_that_its_run_never_reads_starts_the_next(page):
    async def echo(messages, ctx):
        await opened("go")
        return messages[-1].text.upper()

    with mounted(CustomAgent("echo", echo)) as url:
        page.goto(url)
        say(page, "one")
        expect(page.locator(".badge")).to_have_text("running")
        say(page, "two")
        page.reload()
        gate("go").touch()
        expect_messages(page, "one", "ONE", "two", "TWO")


def test_a_tab_that_is_behind_catches_up_before_it_sends(page):
    with mounted() as url:
        page.goto(url)
        expect(page.locator(".welcome")).to_be_visible()
        other = page.context.new_page()
        other.goto(page.url)
        say(other, "refund")
        expect(other.locator(".badge")).to_have_text("waiting")
        page.get_by_label("Message").fill("Hello?")
        page.keyboard.press("Enter")
        expect(page.locator("form").get_by_role("alert")).to_contain_text("in progress from elsewhere")
        page.get_by_role("button", name="Approve").click()
        expect(other.locator(".step.tool .given")).to_contain_text(str(2**53 + 1))
        expect(other.locator(".card.question")).to_have_count(0)


def test_a_tenant_sees_its_own_chat_with_no_detail_and_cannot_approve(page):
    gate("look_up").touch()
    with mounted(identify=tenant) as url:
        sign_in(page, url, "ann")
        say(page, "look")
        expect_messages(page, "look", "I found it.")
        expect(page.locator(".step.tool")).to_contain_text("look_up")
        assert "s3cret" not in page.content()
        say(page, "refund")
        expect(page.locator(".card.question")).to_contain_text("It waits for somebody who may approve it.")
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)

        other = page.context.new_page()
        sign_in(other, page.url, "bob")
        expect(other.locator(".welcome")).to_be_visible()
        expect(other.get_by_label("Earlier chats")).to_be_hidden()


async def test_the_page_opens_nothing_but_its_own_files_and_its_routes_are_gated():
    async with served(Server(desk, Runtime(), identify=tenant)) as client:
        assert "default-src 'none'" in (await client.get("/")).headers["content-security-policy"]
        for path in ("/index.html", "/runs", "/api/runs", "/assets/inspector/main.js", "/assets/chat/none.js"):
            assert (await client.get(path)).json()["error"]["code"] == "unknown_route"
        assert (await client.get("/v1/page/about")).status_code == 401
        assert (await client.post("/v1/page/markdown", json={"texts": []})).status_code == 401
        client.headers["Authorization"] = "Bearer ann"
        assert (await client.get("/v1/none")).json()["error"]["code"] == "unknown_route"
        await client.post("/v1/runs", json={"task": "Hello", "run_id": "r", "wait": True})
        assert (await client.get("/v1/page/runs/r/questions")).json() == []
        client.headers["Authorization"] = "Bearer bob"
        assert (await client.get("/v1/page/runs/r/questions")).status_code == 404


async def test_markdown_that_is_too_deep_or_costly_is_left_plain_and_json_keeps_its_values():
    texts = ["> " * 200 + "deep", "*" * 5000 + "a" + "*" * 5000, '{"n":9007199254740993}', "[1.10]", "&#x202e;"]
    async with served(Server(desk, Runtime())) as client:
        assert (await client.post("/v1/page/markdown", json={"texts": texts})).json() == [
            None,
            None,
            [["pre", {}, ['{"n": 9007199254740993}']]],
            [["p", {}, ["[1.10]"]]],
            [["p", {}, ["\ufffd"]]],
        ]
        wide_table, deep_json = "|a" * 250 + "\n" + "|-" * 250 + "\n" + "x\n" * 250, "[" * 200 + "]" * 200
        costly = await client.post("/v1/page/markdown", json={"texts": [wide_table, "![" * 5000, deep_json]})
        assert costly.json() == [None, None, [["pre", {}, [deep_json]]]]
        refused = await client.post("/v1/page/markdown", json={"texts": ["a" * 30_000] * 2})
        assert refused.status_code == 400 and "50,000 characters" in refused.text
