"""A page in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import Error, expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    """For one test only: while Playwright is open, its event loop keeps async tests from running."""
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, launched(playwright, chromium) as browser:
        context, faults = browser.new_context(), []
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield context.new_page()
        assert not faults


def launched(playwright, chromium):
    try:
        return playwright.chromium.launch(executable_path=chromium, args=FLAGS)
    except Error as error:  # Ubuntu's "chromium-browser" may be only a note that says to install it.
        pytest.skip(f"{chromium} does not start: {error.message.splitlines()[0]}")
