"""An operator reads long work, workflows and backlogs in a real Chromium."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from covey import Agent, Price, Runtime
from covey.testing import ScriptedModel
from support.serving import TOKEN, command
from support.showcase import REPORT, bar_chart, fill, fill_backlogs

MARKUP = "<b>bold</b>"


def stored(url, job):
    async def run():
        async with Runtime(store=url) as runtime:
            await job(runtime)

    with ThreadPoolExecutor(1) as thread:  # This thread's event loop is Playwright's.
        thread.submit(asyncio.run, run()).result()


def test_long_work_shows_its_verdicts_plans_images_and_files(page, sqlite_url):
    stored(sqlite_url, fill)
    verdicts = page.locator(".verdict .flag")
    with command("ui", "--store", sqlite_url, "--port", "0", COVEY_TOKEN=TOKEN) as (_, url):
        page.goto(f"{url}/#/run?scope=harbour&id=research")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(verdicts).to_have_text(
            [
                "A guard blocked the output",
                "The guards passed the output",
                "The check passed the draft",
                "critic refused the draft",
                "The check passed the draft",
                "critic approved the draft",
            ]
        )
        expect(page.locator(".step.background")).to_contain_text(["task 1 to checker", "task 1: completed"])
        expect(page.locator(".side")).to_contain_text("2 of 3 done")
        page.get_by_text("Reasoning").click()
        expect(page.get_by_text("Logs come first.")).to_be_visible()
        expect(last_line := page.get_by_text("21:00 day 1,")).to_be_hidden()
        page.get_by_text("All 16 lines").first.click()
        expect(last_line).to_be_visible()
        page.locator("figure").scroll_into_view_if_needed()
        colour = "(canvas) => [...canvas.getContext('2d').getImageData(20, 150, 1, 1).data]"
        assert page.get_by_role("img", name="delays.png").evaluate(colour) == [0x4F, 0x6B, 0xED, 255]

        for name, content, shown in (("report.md", REPORT.encode(), "table"), ("delays.png", bar_chart(), "canvas")):
            page.locator(".side").get_by_role("button", name=name).click()
            expect(page.get_by_role("dialog").locator(shown)).to_be_visible()
            with page.expect_download() as download:
                page.get_by_role("button", name="Download", exact=True).click()
            assert (download.value.suggested_filename, download.value.path().read_bytes()) == (name, content)
            page.keyboard.press("Escape")

        page.get_by_label("Agent", exact=True).select_option("critic")
        expect(page.locator(".step .prose")).to_have_text(["Say why.", "APPROVED"])
        page.locator(".bar.broken").click()
        expect(page.locator(".step:focus")).to_contain_text("The log of day 2 is missing.")
        page.get_by_role("link", name="ferry", exact=True).click()
        expect(page.locator("td.wide a")).to_have_text(["Why was the ferry late in March?"])

        page.goto(f"{url}/#/run?scope=harbour&id=captain")
        expect(page.locator(".step.plan tbody tr")).to_contain_text(["Historian", "Editor"])
        expect(page.locator(".step.plan tbody td:nth-child(3)")).to_have_text(["scripted", "existing member"])
        expect(verdicts).to_contain_text(["passed the plan", "warned about the result of facts"])
        page.goto(f"{url}/#/run?scope=harbour&id=debate")
        expect(verdicts).to_have_text(["Settled by a vote in round 1"])
        expect(page.locator(".verdict .notes span")).to_have_text(["ann: Repair", "bob: Replace", "cy: Repair"])

        page.goto(f"{url}/#/run?scope=harbour&id=order")
        expect(page.locator(".step.tool")).to_contain_text('"shelf": 7')
        expect(page.locator(".step.wait")).to_contain_text(["Its time came", "Received from bank: 4200", "sleeps"])
        page.get_by_role("link", name="survey-").click()
        expect(page.locator(".step").last).to_contain_text("How was it?")


def test_an_operator_finds_runs_by_part_of_a_name_tells_free_from_unpriced_and_clears_dead_letters(page, sqlite_url):
    async def job(runtime):
        for name, price in (("free", Price(input=0, output=0)), ("free-for-all", None)):
            agent = Agent(name, model=ScriptedModel(["Hi."], price=price))
            await agent.run(name, runtime=runtime, run_id=name, scope="Harbour")
        await fill_backlogs(runtime, MARKUP)

    stored(sqlite_url, job)
    page.on("dialog", lambda dialog: dialog.accept())
    with command("ui", "--store", sqlite_url, "--port", "0") as (_, url):
        page.goto(f"{url}/#/runs?team=FRE&scope=harb")
        expect(page.locator("td.wide a")).to_have_text(["free-for-all", "free"])
        expect(page.locator("tbody tr").first).to_contain_text("none known")
        for run, cost in (("free-for-all", "unknown"), ("free", "$0.00")):
            page.goto(f"{url}/#/run?scope=Harbour&id={run}")
            expect(page.locator(".gauge").first).to_contain_text(cost)
        page.locator(".facts").get_by_role("link", name="free").click()
        expect(page.locator("td.wide a")).to_have_text(["free"])
        expect(page.get_by_label("Scope")).to_have_value("Harbour")

        page.get_by_role("link", name="Backlogs").click()
        letters, group = page.locator(".letter"), page.locator("tr", has_text="workers").locator("td")
        expect(group).to_contain_text(["workers", "jobs.*", "1", "0", "0", "2"])
        expect(letters).to_contain_text([f"ValueError: {MARKUP}"] * 2)
        letters.first.get_by_role("button", name="Send again").click()
        letters.last.get_by_role("button", name="Discard").click()
        expect(letters).to_contain_text(["Sent again.", "Discarded."])
        expect(group).to_contain_text(["workers", "jobs.*", "2", "0", "0", "0"])
        page.get_by_role("link", name="fulfil").click()
        expect(page.locator(".badge")).to_have_text(["queued"])
