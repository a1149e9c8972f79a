"""Headless Chromium and Firefox, and ways to read the dashboard."""

import os
import shutil
from contextlib import contextmanager

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
PROGRAMS = {
    "chromium": ["chromium", "chromium-browser", "google-chrome"],
    "firefox": ["firefox-esr", "firefox"],
}


@contextmanager
def launched(name):
    programs = filter(None, [os.environ.get(name.upper()), *PROGRAMS[name]])
    if not (path := next(filter(None, map(shutil.which, programs)), None)):
        pytest.skip(f"no {name} on PATH or in ${name.upper()}")
    channel = "moz-firefox" if name == "firefox" else None  # the usual build, rather than Playwright's own
    with (
        playwright.sync_playwright() as driver,
        getattr(driver, name).launch(executable_path=path, channel=channel) as browser,
    ):
        yield browser


@contextmanager
def opened(browser, **options):
    """A page that fails its test if it opens a dialog, has an error, or asks for anything from elsewhere."""
    faults, requests = [], []
    options = {"viewport": {"width": 1400, "height": 900}, "timezone_id": "Asia/Tokyo"} | options
    with browser.new_context(**options) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        home = page.url.partition("#")[0]
    assert faults == []
    assert [url for url in requests if not url.startswith((home, "blob:", "data:"))] == []


def total(page, title):
    return page.locator("#totals > div", has=page.get_by_text(title, exact=True)).locator("b")


def chart(page, name):
    return page.locator("figure", has=page.get_by_role("heading", name=name, exact=True))


def plotted(figure, expression):
    return figure.locator(".js-plotly-plot").evaluate(f"plot => {expression}")


def trace(figure, name):
    return plotted(figure, f"plot.data.find(trace => trace.name == '{name}')")


def drag(page, figure, start, end):
    """Zoom to a part of the axis, given as shares of it."""
    box = figure.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + 20, steps=3)
    page.mouse.up()
