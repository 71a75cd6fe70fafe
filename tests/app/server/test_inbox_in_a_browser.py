"""Operators share one inbox in a real Chromium, while a server that hosts the team goes on with its runs."""

from contextlib import contextmanager

import httpx2
import pytest
from playwright.sync_api import expect

from support.serving import command, start

TEAM = """
import asyncio
from pathlib import Path

from covey import Agent, Approval, Context, tool
from covey.testing import Reply, ScriptedModel, ToolCall

HERE = Path(__file__).parent


@tool(approval=Approval(deadline=3600))
async def refund(amount: int) -> str:
    with (HERE / "paid").open("a") as paid:
        print(amount, file=paid)
    return await work() if amount == 5 else "Paid."


async def work() -> str:
    while not (HERE / "go").exists():
        await asyncio.sleep(0.02)
    return "Worked."


@tool(idempotent=True)
async def ask(ctx: Context) -> str:
    return await ctx.ask("Which order?")


def respond(request):
    if request.messages[-1].role == "tool":
        return "Done."
    words = request.messages[-1].text.split()
    return Reply(calls=[ToolCall("refund", {"amount": int(w)}) if w.isdigit() else ToolCall(w) for w in words])


billing = Agent("billing", model=ScriptedModel(respond), tools=[refund, work, ask])
"""


@pytest.fixture
def desk(tmp_path):
    @contextmanager
    def opened(store):
        (team := tmp_path / "desk.py").write_text(TEAM)
        with (
            command("serve", f"{team}:billing", "--store", store, "--port", "0") as (_, api),
            command("ui", "--store", store, "--port", "0") as (_, inspector),
        ):
            yield api, inspector

    return opened


def operator(page, inspector, name):
    page.goto(f"{inspector}/#/inbox")
    page.get_by_label("Answering as").fill(name)
    return page.locator(".card.question")


def completed(api, run_id):
    with httpx2.stream("GET", f"{api}/v1/runs/{run_id}/events", trust_env=False) as events:
        events.read()
    return httpx2.get(f"{api}/v1/runs/{run_id}", trust_env=False).json()["status"] == "completed"


@pytest.mark.parametrize("view", ["inbox", "run?id=r"])
def test_an_edit_outlasts_the_approval_of_another_call_of_its_run(page, desk, shared_store_url, tmp_path, view):
    with desk(shared_store_url) as (api, inspector):
        start(api, "5 800", "r", wait=True)
        page.goto(f"{inspector}/#/{view}")
        first, second = (page.locator(".card.question").nth(number) for number in range(2))
        expect(second.get_by_label("amount")).to_have_value("800")
        second.get_by_label("amount").fill("80")
        first.get_by_role("button", name="Approve").click()
        expect(first).to_contain_text("Approved")
        expect(first).not_to_contain_text("as soon as a node hosts")  # The run is at work on it.
        (tmp_path / "go").touch()
        expect(page.locator("#waiting")).to_have_text("1")
        expect(second.get_by_label("amount")).to_have_value("80")
        second.get_by_role("button", name="Approve").click()
        expect(second).to_contain_text("Approved by inspector, with changes")
        expect(second).not_to_contain_text("as soon as a node hosts")
        assert completed(api, "r")
    assert (tmp_path / "paid").read_text().split() == ["5", "80"]


def test_the_operator_who_answers_second_is_told_who_decided_what(page, desk, shared_store_url, tmp_path):
    other = page.context.browser.new_context().new_page()
    with desk(shared_store_url) as (api, inspector):
        start(api, "800", "r", wait=True)
        anns, bobs = operator(page, inspector, "Ann"), operator(other, inspector, "Bob")
        bobs.get_by_label("Reason").fill("Too much.")
        other.route("**/api/inbox*", lambda route: route.abort())  # so that Bob has not yet heard
        anns.get_by_label("amount").fill("80")
        anns.get_by_label("Reason or note").fill("Agreed by phone.")
        anns.get_by_role("button", name="Approve").click()
        expect(anns.locator(".answered")).to_have_text("Approved by Ann, with changes. Note: Agreed by phone.")
        bobs.get_by_role("button", name="Reject").click()
        other.unroute("**/api/inbox*")
        expect(other.locator(".pager")).to_contain_text("No question waits")
        expect(bobs).to_contain_text("Approved by Ann, with changes")
        expect(bobs.get_by_label("amount")).to_have_value("80")
        expect(bobs.get_by_role("alert")).to_contain_text("Your answer was not taken")
        expect(bobs).to_contain_text("You had typed: Too much.")
        expect(anns.get_by_role("alert")).to_have_count(0)
        assert completed(api, "r")
        anns.get_by_role("link").click()
        expect(page.locator(".card", has_text="Feedback")).to_contain_text("Agreed by phone.")
        assert httpx2.get(f"{api}/v1/runs/r/feedback", trust_env=False).json() == {"feedback": []}
    assert (tmp_path / "paid").read_text().split() == ["80"]


def test_the_longest_wait_comes_first_and_an_edit_outlasts_newer_runs_and_a_reload(page, desk, sqlite_url):
    with desk(sqlite_url) as (api, inspector):
        start(api, "800", "oldest", wait=True)
        cards = operator(page, inspector, "Ann")
        cards.get_by_label("amount").fill("80")
        for number in range(55):
            start(api, str(100 + number), str(number), wait=True)
        expect(page.locator("#waiting")).to_have_text("56")
        page.reload()
        expect(cards).to_have_count(50)
        expect(cards.first.get_by_label("amount")).to_have_value("80")
        expect(cards.first).to_contain_text("it counts as: Rejected")
        page.get_by_role("link", name="More").click()
        expect(cards.get_by_role("link")).to_have_text([str(number) for number in range(149, 155)])


def test_a_run_that_is_still_working_has_its_question_in_the_inbox(page, desk, sqlite_url):
    with desk(sqlite_url) as (api, inspector):
        start(api, "work ask", "r")
        cards = operator(page, inspector, "Ann")
        expect(cards).to_contain_text("Which order?")
        expect(page.locator("#waiting")).to_have_text("1")
        page.once("dialog", lambda dialog: dialog.dismiss())
        cards.get_by_role("button", name="Send").click()
        cards.get_by_label("Your answer").fill("The second.")
        cards.get_by_role("button", name="Send").click()
        expect(cards).to_contain_text('Answered by Ann: "The second."')
        expect(page.locator("#waiting")).to_be_hidden()


def test_a_mistyped_filter_is_explained_and_not_tried_again(page, desk, sqlite_url):
    with desk(sqlite_url) as (_, inspector):
        page.goto(f"{inspector}/#/runs?label=junk")
        expect(page.locator("#trouble")).to_have_text(
            "The query is not valid. label: A label is NAME=VALUE, with one value for each name, not 'junk'."
        )
        page.get_by_label("Label=value").fill("a=b")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#trouble")).to_be_hidden()


def test_a_run_says_that_it_is_being_cancelled_while_its_tool_finishes(page, desk, sqlite_url, tmp_path):
    page.on("dialog", lambda dialog: dialog.accept())
    with desk(sqlite_url) as (api, inspector):
        start(api, "work", "r")
        page.goto(f"{inspector}/#/run?id=r")
        expect(page.locator(".step.tool")).to_contain_text("in progress")
        page.get_by_role("button", name="Cancel run").click()
        expect(page.locator(".head")).to_contain_text("It is being cancelled")
        (tmp_path / "go").touch()
        expect(page.locator(".badge")).to_have_text("cancelled")
        expect(page.locator(".head")).not_to_contain_text("It is being cancelled")
