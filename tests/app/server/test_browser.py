"""The inspector and the server in a real Chromium, each as a process of its own."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

from playwright.sync_api import expect

from support.serving import TOKEN, command, start
from support.set_aside import set_aside

MARKUP = '<img src="none" onerror="document.title=1"><b>bold</b>'

SLOW_TEAM = '''
import asyncio
from pathlib import Path

from covey import Agent
from covey.testing import ScriptedModel, ToolCall
from support.serving import refund


class Hesitant(ScriptedModel):
    """Writes a few words of its first reply, and the rest when a file appears."""

    async def complete(self, request, on_text=None):
        if request.messages[-1].role == "user":
            on_text("Looking at your invoice")
            while not Path(__file__).with_name("go").exists():
                await asyncio.sleep(0.02)
        return await super().complete(request, on_text)


def respond(request):
    last = request.messages[-1]
    return f"Done. {last.text}" if last.role == "tool" else ToolCall("refund", {"invoice": "A-1", "amount": 40})


billing = Agent("billing", model=Hesitant(respond), tools=[refund])
'''


def port_of(url):
    return url.rpartition(":")[2]


def test_a_run_streams_waits_outlives_its_servers_and_is_approved_with_a_click(page, sqlite_url, tmp_path):
    (team := tmp_path / "slow_team.py").write_text(SLOW_TEAM)
    serve, ui = ("serve", f"{team}:billing", "--store", sqlite_url), ("ui", "--store", sqlite_url)
    listener = page.context.new_page()

    with command(*serve, "--port", "0") as (_, api), command(*ui, "--port", "0") as (_, inspector):
        start(api, "I was charged twice", "r")
        listener.goto(f"{api}/health")
        listener.evaluate("""() => {
            window.seen = [];
            window.source = new EventSource("/v1/runs/r/events");
            source.onmessage = (message) => seen.push(JSON.parse(message.data));
        }""")
        page.goto(f"{inspector}/#/run?id=r")
        expect(page.locator(".transcript")).to_contain_text("Looking at your invoice")
        expect(page.locator(".badge")).to_have_text("running")
        (tmp_path / "go").touch()
        expect(page.locator(".badge")).to_have_text("waiting")
        page.get_by_label("amount").fill("25")
    # Leaving the block killed both with SIGKILL.
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")

    with command(*serve, "--port", port_of(api)), command(*ui, "--port", port_of(inspector)):
        expect(page.locator("#trouble")).to_be_hidden()
        page.get_by_role("button", name="Approve", exact=True).click()
        expect(page.locator(".badge")).to_have_text("completed")
        expect(page.locator(".step").last).to_contain_text("Refunded 25 on A-1.")
        expect(page.locator("ins")).to_have_text("25")
        listener.wait_for_function("source.readyState === EventSource.CLOSED", polling=100)
    seen = listener.evaluate("seen")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["status"] for event in seen if event["type"] == "run_ended"] == ["waiting", "completed"]
    assert sum(event["type"] == "tool_started" for event in seen) == 1


def test_a_run_that_lost_its_server_says_so_until_the_next_one_takes_it_up(page, sqlite_url, tmp_path):
    (team := tmp_path / "slow_team.py").write_text(SLOW_TEAM)
    serve = ("serve", f"{team}:billing", "--store", sqlite_url, "--port", "0", "--lease", "3")
    with command(*serve) as (server, api), command("ui", "--store", sqlite_url, "--port", "0") as (_, inspector):
        start(api, "I was charged twice", "r")
        page.goto(f"{inspector}/#/run?id=r")
        expect(page.locator(".transcript")).to_contain_text("Looking at your invoice")
        server.kill()
        server.wait()
        expect(page.locator(".failure")).to_contain_text("Its process is gone")
        (tmp_path / "go").touch()
        with command(*serve):
            expect(page.locator(".badge")).to_have_text("waiting")
            expect(page.locator(".pause").first).to_contain_text("no process")
            page.on("dialog", lambda dialog: dialog.accept())
            page.get_by_role("button", name="Cancel run").click()
            expect(page.locator(".badge")).to_have_text("cancelled")


def test_a_person_signs_in_works_through_the_inbox_and_reads_only_text(page, sqlite_url):
    with (
        command("serve", "support.serving:support", "--store", sqlite_url, "--port", "0") as (_, api),
        command("ui", "--store", sqlite_url, "--port", "0", COVEY_TOKEN=TOKEN) as (_, inspector),
    ):
        start(api, MARKUP, "echo", wait=True)
        start(api, f"refund {MARKUP}", "first", wait=True)
        page.goto(f"{inspector}/#/inbox")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        page.get_by_label("Answering as").fill("Sam")

        cards = page.locator(".card.question")
        cards.get_by_label("amount").fill("lots")
        cards.get_by_role("button", name="Approve").click()
        expect(cards.get_by_role("alert")).to_contain_text('"amount" must be JSON')
        start(api, "refund, another", "second", wait=True)
        expect(cards).to_contain_text([MARKUP, "another"])  # the new card does not push the first one down
        cards.first.get_by_label("Reason").fill(MARKUP)
        cards.first.get_by_role("button", name="Reject").click()
        expect(page.locator("#waiting")).to_have_text("1")

        cards.first.get_by_role("link").click()
        expect(page.locator(".step").last).to_contain_text(f"so it was not made. {MARKUP}")
        expect(page.locator(".step.question")).to_contain_text("Rejected by Sam")
        expect(page.locator(".lane > .line")).to_have_text(["triage", "billing"])
        expect(page.get_by_role("img", name="triage hands off to billing")).to_be_visible()
        expect(page.locator("main img, main b")).to_have_count(0)
        with page.expect_download() as download:
            page.get_by_role("button", name="Download events").click()
        assert json.loads(download.value.path().read_text())[-1]["status"] == "completed"

        page.get_by_role("link", name="Runs").click()
        page.get_by_label("Task, error or id").fill("bold")
        page.keyboard.press("Enter")
        expect(page.locator("td.wide a")).to_have_text([f"refund {MARKUP}", MARKUP])

        page.get_by_role("link", name="Statistics").click()
        expect(page.locator(".window")).to_contain_text("the newest 3 runs")
        expect(page.get_by_role("cell", name="billing in support")).to_be_visible()


PLANNING_TEAM = r"""
import json
from covey import Agent, Captain, Parallel, tool
from covey.testing import ScriptedModel, ToolCall
from support.scripts import calls_then_reports

PLAN = {"roles": [{"name": "Poet", "reason": "A poem."}], "steps": [{"id": "w", "role": "Poet", "task": "Rhyme (ok)?"}]}

@tool(approval=True)
def mail(body: str) -> str:
    return f"Sent {body.encode()}"

captain = Captain(model=ScriptedModel(lambda request: json.dumps(PLAN) if request.output else "Roses."), approval=True)
clerk = Agent("clerk", model=calls_then_reports(ToolCall("mail", {"body": "Hello\r\nAna"})), tools=[mail])
team = Parallel([captain, clerk], name="team")
"""


def test_an_approval_is_shown_whole_and_passes_unchanged(page, sqlite_url, tmp_path):
    (team := tmp_path / "planning_team.py").write_text(PLANNING_TEAM)
    with (
        command("serve", f"{team}:team", "--store", sqlite_url, "--port", "0") as (_, api),
        command("ui", "--store", sqlite_url, "--port", "0") as (_, inspector),
    ):
        start(api, " ", "r", wait=True)
        page.goto(f"{inspector}/#/inbox")
        plan, mail = (page.locator(".card.question", has_text=text) for text in ("asks for approval", "asks to call"))
        expect(plan).to_contain_text("May this team run?")
        plan.get_by_role("button", name="Approve").click()
        mail.get_by_role("button", name="Approve").click()
        expect(page.locator("#waiting")).to_be_hidden()
        mail.get_by_role("link", name="(no text)").click()
        expect(page.locator(".badge")).to_have_text("completed")
        expect(page.locator(".transcript")).to_contain_text(r"Sent b'Hello\r\nAna'")


def test_runs_that_were_set_aside_say_why_and_are_retried_cancelled_and_deleted(page, sqlite_url):
    storing = set_aside(sqlite_url, "x", "y", "z", labels={"customer": MARKUP})
    with ThreadPoolExecutor(1) as thread:  # This thread's event loop is Playwright's.
        restore, *_ = thread.submit(asyncio.run, storing).result()
    page.on("dialog", lambda dialog: dialog.accept())
    with (
        command("serve", "support.serving:support", "--store", sqlite_url, "--port", "0") as (_, api),
        command("ui", "--store", sqlite_url, "--port", "0") as (_, inspector),
    ):
        start(api, "Hello", "healthy", conversation="c", wait=True)
        page.goto(f"{inspector}/#/run?id=x")
        expect(page.locator(".failure")).to_contain_text('set aside as failed. The journal of the run "x" is damaged')
        page.get_by_role("button", name="Retry run").click()
        expect(page.locator("p.error")).to_contain_text("It still cannot be read")
        restore()
        page.get_by_role("button", name="Retry run").click()
        expect(page.locator(".badge")).to_have_text("waiting")
        expect(page.locator(".transcript")).to_contain_text("Let me look.")

        page.get_by_role("link", name=f"customer={MARKUP}").click()
        expect(page.locator(".badge")).to_have_text(["failed", "failed", "waiting"])
        expect(page.locator("td .error")).to_contain_text(["Set aside: The journal"] * 2)
        page.locator("td.wide a").first.click()
        page.get_by_role("button", name="Delete run").click()
        expect(page.locator("main")).to_contain_text("No such run")

        page.goto(f"{inspector}/#/run?id=y")
        page.get_by_role("button", name="Cancel run").click()
        expect(page.locator(".badge")).to_have_text("cancelled")
        expect(page.locator("main button")).to_have_text(["Delete run"])
        expect(page.locator("main img, main b")).to_have_count(0)

        page.get_by_role("link", name="Runs").click()
        page.get_by_label("Conversation").fill("c")
        page.keyboard.press("Enter")
        expect(page.locator("td.wide a")).to_have_text(["Hello"])

        today = date.today()
        for day, tasks in ((today - timedelta(days=2), []), (today, ["Hello"])):
            page.get_by_label("To", exact=True).fill(day.isoformat())
            page.get_by_role("button", name="Apply").click()
            expect(page.locator(".pager")).to_have_text("" if tasks else "No run matches.")
            expect(page.locator("td.wide a")).to_have_text(tasks)
