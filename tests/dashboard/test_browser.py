"""The page in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest

from streamrobust.dashboard.board import Board
from streamrobust.dashboard.report import write_report
from streamrobust.dashboard.server import Server
from streamrobust_connectors import Progress
from tests.dashboard.support import metrics, record, serving, show, wait_until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

SCRIPT, IMAGE = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def browser():
    names = filter(None, [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"])
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on PATH or in $CHROMIUM")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails its test if it opens a dialog, has an error, or asks for anything from elsewhere."""
    faults, requests = [], []
    with browser.new_context(viewport={"width": 1400, "height": 900}, timezone_id="Asia/Tokyo") as context:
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


def trace(figure, name):
    return figure.locator(".js-plotly-plot").evaluate(
        "(plot, name) => plot.data.find(t => t.name == name)", name
    )


def test_a_pipe_shows_live_and_users_text_stays_text(page):
    noise = np.random.default_rng(0).normal

    def send(*events):
        process.stdin.writelines(json.dumps({"pump": key, IMAGE: value}) + "\n" for key, value in events)
        process.stdin.flush()

    with serving("monitor", "-", "--key", "pump", "--rate", 1e-6, "--serve", 0) as (process, url):
        page.goto(url)
        expect(page.locator("#charts-note")).to_have_text("No rows have been scored yet.")
        send(*((key, noise(60)) for _ in range(400) for key in ("calm", SCRIPT)))
        wait_until(lambda: metrics(url)["keys"] == 2)
        expect(total(page, "Rows")).to_have_text("800")
        expect(total(page, "Open incidents")).to_have_text("0")

        send(("calm", 60), (SCRIPT, 9999))
        expect(page.locator(".key .name")).to_have_text([SCRIPT, "calm"])
        expect(page.locator(".card")).to_contain_text([f"Outlier{SCRIPT}Open{IMAGE} 9,999 ↑ expected"])
        page.locator(".key").first.click()
        expect(page.locator("#chosen")).to_have_text(SCRIPT)
        figure = chart(page, IMAGE)
        expect(figure.locator(".textpoint")).to_have_text("9,999")
        assert trace(figure, "alerts")["x"] == [801]
        assert all(50 < edge < 70 for edge in trace(figure, "band")["y"] if edge is not None)
        assert page.locator("main script, main img").count() == 0
    expect(page.locator("#status")).to_have_text("No connection")


def test_a_report_needs_no_network_and_fits_any_width(page, tmp_path):
    board, keys, each = Board(SCRIPT, "pump", live=False), ["calm", f"</script>{SCRIPT}", "long " * 50], 5000
    values, scores = np.random.default_rng(0).normal(size=(3 * each, 9)), np.ones(3 * each)
    values[7000, 8], scores[7000] = -1e308, 40
    times, shares = 1_700_000_000 + 60.0 * np.arange(3 * each), np.eye(9)[[8] * len(values)]
    moment = round(times[7000] * 1e6)
    incident = record(keys[1], "closed", 7000, peak=40.0) | {"start": moment, "end": moment}
    show(board, values, scores, keys=keys, times=times, shares=shares, incidents=[incident])
    board.end(Progress(rows=3 * each))
    write_report(board, path := tmp_path / "report.html")
    page.context.set_offline(True)
    page.goto(path.as_uri())

    expect(page.locator("#source")).to_have_text(SCRIPT)
    expect(page.locator("#chosen")).to_have_text(keys[1])
    expect(page.locator("h3")).to_have_text(["Score", "x8", "x0", "x1", "x2", "x3", "x4"])
    expect(chart(page, "x8").locator(".textpoint")).to_have_text("−1e308")
    expect(page.locator(".card")).to_contain_text("2023-11-19 18:53:20 UTC")

    page.locator(".card").click()
    expect(page.get_by_text("Reset zoom")).to_be_visible()
    shown = [x for x in trace(chart(page, "Score"), "score")["x"] if x]
    assert "2023-11-19 12" < shown[0] < "2023-11-19 18" < "2023-11-19 19" < shown[-1] < "2023-11-20 02"
    page.get_by_text("Show all 9 fields").click()
    expect(page.locator("figure")).to_have_count(10)
    page.get_by_role("searchbox").fill("LONG")
    expect(page.locator(".key")).to_have_count(1)
    page.locator(".key").click()
    expect(page.locator("#chosen")).to_have_text(keys[2])
    for width in (900, 340):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_links_dragging_and_pausing(page):
    board = Board("kafka://broker:9092/pumps", "pump")
    show(board, np.arange(4000), keys=["a", "b&c"], partition=3)
    board.on_progress(Progress(rows=4000, lag=1234))
    with Server(board, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}#key=3:b%26c")
        expect(page.locator("#chosen")).to_have_text("b&c")
        expect(total(page, "Lag")).to_have_text("1,234")
        expect(page.locator("#moment")).to_have_text("offset 3,999")
        page.get_by_role("button", name="Whole run").click()
        expect(page.locator("#moment")).to_have_text("offsets 3,998 to 3,999 · 2 rows")

        box = chart(page, "x0").locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=3)
        page.mouse.up()
        expect(page.get_by_text("Reset zoom")).to_be_visible()
        assert trace(chart(page, "Score"), "score")["x"][0] == pytest.approx(2500, abs=15)

        page.get_by_role("button", name="Pause").click()
        board.on_progress(Progress(rows=4000, lag=0))
        page.wait_for_timeout(1300)
        expect(total(page, "Lag")).to_have_text("1,234")
        page.get_by_role("button", name="Resume").click()
        expect(total(page, "Lag")).to_have_text("0")
