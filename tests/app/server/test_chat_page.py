"""The page that a server has for chatting with its team, in a real Chromium."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from queue import Queue

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from covey import Agent, CustomAgent, Runtime
from covey.server import Caller, Inspector, Server
from covey.testing import Reply, ScriptedModel, ToolCall
from support.front_desk import HOSTILE, PIECES, desk, gate, opened, tenant
from support.serving import TOKEN, command, refund, served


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


def hold_polling(page):
    """Leave the page's next request for the newest run unanswered, so that it hears nothing of other tabs."""
    newest, held = re.compile(r"/runs\?conversation=\w+&limit=1$"), []
    page.route(newest, lambda route: held.append(route), times=1)
    while not held:
        page.wait_for_timeout(20)  # Playwright calls a handler only while it waits.
    return held[0]


def two_refunds():
    calls = [ToolCall("refund", {"invoice": invoice, "amount": 40}) for invoice in ("A", "B")]
    return Agent("billing", model=ScriptedModel([Reply(calls=calls), "Done."]), tools=[refund], context_type=dict)


def staff_or_customer(connection):
    name = connection.headers.get("authorization", "").removeprefix("Bearer ")
    if name == "customer":
        return Caller("shop", labels={"customer": "1"})
    return Caller("shop", name=name, can_approve=True, trusted=True) if name else None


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
        held = hold_polling(page)
        other = page.context.new_page()
        other.goto(page.url)
        say(other, "refund")
        expect(other.locator(".badge")).to_have_text("waiting")
        page.get_by_label("Message").fill("Hello?")
        page.keyboard.press("Enter")
        expect(page.locator("form").get_by_role("alert")).to_contain_text("in progress from elsewhere")
        held.abort()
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


def test_a_customer_who_opens_anothers_chat_is_shown_the_way_to_a_new_one(page):
    with mounted(identify=staff_or_customer) as url:
        sign_in(page, url, "Ann")
        say(page, "Hello")
        other = page.context.new_page()
        sign_in(other, page.url, "customer")
        other.get_by_label("Message").fill("Hello")
        other.keyboard.press("Enter")
        expect(other.locator("form").get_by_role("alert")).to_contain_text('"New chat" starts one.')


def test_a_card_that_is_settled_elsewhere_never_shows_the_amount_that_was_not_approved(page):
    ann, bob = page.context.new_page(), page.context.new_page()
    with mounted(two_refunds(), identify=staff_or_customer) as url:
        sign_in(page, url, "customer")
        say(page, "Refund both.")
        sign_in(ann, page.url, "Ann")
        sign_in(bob, page.url, "Bob")
        customers, anns, bobs = (each.locator(".card.question").first for each in (page, ann, bob))
        expect(bobs).to_be_visible()
        bob.route(re.compile(r"/v1/runs/\w+\?$"), lambda route: route.abort())  # so that Bob has not yet heard
        expect(bob.locator("#trouble")).to_be_visible()
        anns.get_by_label("amount").fill("25")
        anns.get_by_role("button", name="Approve").click()
        expect(anns).to_contain_text("Approved by Ann, with changes.")
        bobs.get_by_role("button", name="Reject").click()
        expect(bobs).to_contain_text("Approved by Ann, with changes.Your answer was not taken")
        expect(bobs.get_by_label("amount")).to_have_value("25")
        expect(customers).to_have_text("billing asks to call refundAnswered.")


async def test_the_outcome_of_a_question_leaves_out_an_operators_note_and_is_kept_from_other_tenants():
    runtime = Runtime()
    async with runtime, served(Server(two_refunds(), runtime, identify=staff_or_customer)) as client:
        client.headers["Authorization"] = "Bearer Ann"
        run = (await client.post("/v1/runs", json={"task": "Go", "run_id": "r", "wait": True})).json()
        question = run["pending"][0]["id"]
        path = f"/v1/page/runs/r/questions/{question}/outcome"
        assert (await client.get(path)).json() is None
        async with served(Inspector(runtime)) as inspector:
            answer = {"question_id": question, "action": "approve", "note": "He shouted."}
            answered = await inspector.post("/api/answer?id=r&scope=shop&by=Bob", json=answer)
            assert "He shouted." in answered.text
        assert (await client.get(path)).json()["text"] == "Approved by Bob"
        assert (await client.get(path.replace(question, "none"))).json()["error"]["code"] == "unknown_question"
        client.headers["Authorization"] = "Bearer customer"
        assert (await client.get(path)).json()["error"]["code"] == "unknown_run"


def test_two_tabs_show_the_same_conversation(page):
    with mounted() as url:
        page.goto(url)
        say(page, "one")
        other = page.context.new_page()
        other.goto(page.url)
        expect_messages(other, "one", "You said: one")
        hold_polling(page)
        say(other, "two")
        expect(other.locator(".message").last).to_contain_text("You said: two")
        say(page, "fail")
        so_far = "one", "You said: one", "two", "You said: two", "fail"
        for each in (page, other):
            expect_messages(each, *so_far)
            expect(each.locator(".failure")).to_be_visible()
        gate("mended").touch()
        page.get_by_role("button", name="Try again").click()
        expect_messages(other, *so_far, "You said: fail")


def test_an_earlier_run_with_no_output_says_why_and_a_wait_or_a_stop_is_no_error(page):
    with mounted() as url:
        page.goto(url)
        say(page, "fail")
        expect(page.locator(".failure")).to_be_visible()
        say(page, "order")
        expect(page.locator(".step.tool")).to_contain_text("stopped to wait")
        expect(page.locator(".step.broken")).to_have_count(0)
        say(page, "17")
        expect(page.locator(".badge")).to_have_text("completed")
        gate("0").touch()
        say(page, "parcel")
        expect(page.locator(".message").last).to_contain_text("Your")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".step.model").last).to_contain_text("cancelled")
        expect(page.locator(".step.broken")).to_have_count(0)
        say(page, "Hello")
        expect(page.locator(".ending > span")).to_have_text(["The run failed.", "Stopped."])
        page.reload()
        expect(page.locator(".ending > span")).to_have_text(["The run failed.", "Stopped."])
        page.locator(".ending").first.get_by_role("button", name="Show its run").click()
        expect(page.locator(".step.broken")).to_contain_text("The provider is down.")


def test_an_empty_reply_and_a_message_that_could_not_be_sent_are_explained(page):
    with mounted(CustomAgent("mute", lambda messages, ctx: "")) as url:
        page.goto(url)
        say(page, "Hello?")
        expect_messages(page, "Hello?", "(no text)")
        page.context.set_offline(True)
        page.get_by_label("Message").fill("Anybody?")
        page.keyboard.press("Enter")
        alert = page.locator("form").get_by_role("alert")
        expect(alert).to_have_text("The server cannot be reached.")
        page.context.set_offline(False)
        expect(alert).to_contain_text("The server was away, and is back.")
        expect(page.get_by_label("Message")).to_have_value("Anybody?")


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
