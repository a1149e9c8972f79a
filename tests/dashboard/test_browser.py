"""The dashboard and the report, in real browsers."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest
from msgspec.structs import replace

from streamrobust.compiler.activity import compiling
from streamrobust.dashboard.backtest import BacktestResults
from streamrobust.dashboard.dashboard import Dashboard
from streamrobust.dashboard.report import write_report
from streamrobust.dashboard.server import Server
from streamrobust.monitor.periods import Period
from streamrobust_connectors import Progress
from tests.dashboard.browsers import (
    PHONE,
    PROGRAMS,
    chart,
    drag,
    expect,
    launched,
    opened,
    plotted,
    total,
    trace,
)
from tests.dashboard.support import metrics, record, serving, show, wait_until

pytestmark = pytest.mark.slow

SCRIPT, IMAGE = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>"
EPOCH = 1_700_000_000  # 2023-11-14 22:13:20
SPIKE, EXACT = 123_456, 95.123456789


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    with launched(request.param) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with opened(browser) as page:
        yield page


def reported(dashboard, folder):
    dashboard.end(Progress(rows=int(dashboard.history.table["rows"].sum())))
    write_report(dashboard, path := folder / "report.html")
    return path.as_uri()


def timed(incident, times):
    return replace(
        incident, start=round(times[incident.start_row] * 1e6), end=round(times[incident.end_row] * 1e6)
    )


def long_run():
    """300,000 rows of 9 fields, a second apart, with one spike in the last field."""
    dashboard, rows = Dashboard("test"), 300_000
    values, scores = np.random.default_rng(0).normal(50, 1, (rows, 9)), np.ones(rows)
    values[SPIKE, 8], scores[SPIKE], times = EXACT, 40, EPOCH + 0.125 + np.arange(rows)
    fields = [{"field": f"x{j}", "value": EXACT, "expected": 50.0} for j in (8, 7, 6, 5, 4)]
    incident = timed(record("", "closed", SPIKE, peak=40.0, severity="critical", fields=fields), times)
    show(dashboard, values, scores, times=times, shares=np.eye(9)[[8] * rows], incidents=[incident])
    dashboard.on_progress(Progress(rows=rows))
    return dashboard


def test_a_pipe_shows_live_and_users_text_stays_text(page):
    noise = np.random.default_rng(0).normal

    def send(*events):
        lines = (json.dumps({"pump": key, IMAGE: value, "note": "ok"}) + "\n" for key, value in events)
        process.stdin.writelines(lines)
        process.stdin.flush()

    with serving("monitor", "-", "--key", "pump", "--rate", 1e-6, "--serve", 0) as (process, url):
        page.goto(url)
        expect(page.locator("#charts-note")).to_have_text("No rows have been scored yet.")
        expect(page.locator("#status")).to_have_text("Waiting for rows")
        expect(total(page, "Critical, open now")).to_have_count(0)
        expect(page.locator("#critical-note")).to_have_text("Nothing is known yet.")
        send(*((key, noise(60)) for _ in range(400) for key in ("calm", SCRIPT)))
        wait_until(lambda: metrics(url)["keys"] == 2)
        expect(total(page, "Rows")).to_have_text("800")
        expect(page.locator("#cautions")).to_have_text("Not used (text): note")

        send(("calm", 60), (SCRIPT, 9999))
        expect(page.locator(".key .name")).to_have_text([SCRIPT, "calm"])
        expect(page.locator(".cards .card")).to_contain_text([f"OutlierOpen{SCRIPT}{IMAGE} 9,999 ↑ expected"])
        page.locator(".key").first.click()
        expect(page.locator("#chosen")).to_have_text(SCRIPT)
        figure = chart(page, IMAGE)
        expect(figure.locator(".textpoint")).to_have_text("9,999")
        assert trace(figure, "alerts")["x"] == [801]
        assert all(50 < edge < 70 for edge in trace(figure, "band")["y"] if edge is not None)
        assert page.locator("main script, main img").count() == 0
    expect(page.locator("#doubt")).to_contain_text("The monitor has exited, so nothing may be watched now.")
    expect(page.locator("#status")).to_have_text("Stopped")


@pytest.mark.parametrize("live", [False, True])
def test_zooming_ends_at_exact_rows_and_back_undoes_it(page, tmp_path, live):
    def expect_the_spike():
        expect(page.locator("#moment")).to_have_text("2023-11-16 08:30:56.125 UTC · row 123,456")
        expect(page.locator("h3").nth(1)).to_have_text("x8")
        expect(chart(page, "x8").locator(".readout b")).to_have_text(str(EXACT))

    dashboard = long_run()
    with Server(dashboard, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}#span=whole" if live else reported(dashboard, tmp_path))
        expect(page.locator("#moment")).to_contain_text("480 rows")
        assert trace(chart(page, "x8"), "alerts")["x"] == ["2023-11-16 08:30:56.125"]
        expect(page.locator(".cards .reason:visible")).to_have_count(3)

        page.get_by_text("Show 2 more fields").click(force=True)
        expect_the_spike()
        expect(page.locator(".cards .reason:visible")).to_have_count(5)
        assert 60 <= len(trace(chart(page, "x8"), "value")["x"]) <= 66
        assert page.url.endswith("key=&incident=%231" + live * "&span=whole")
        page.reload()
        expect_the_spike()
        page.evaluate("history.back()")
        expect(page.locator("#moment")).to_contain_text("480 rows")

        drag(page, chart(page, "Score"), 0.38, 0.44)
        expect(page.locator("#charts-hint")).to_contain_text("Each point stands for 512 rows")
        address = page.url
        drag(page, chart(page, "Score"), 0.48, 0.56)
        expect(page.locator("#moment")).to_contain_text("UTC · row 123,4")
        page.evaluate("history.back()")
        expect(page.locator("#moment")).to_contain_text("512 rows")
        assert page.url == address
        assert "&from=17001" in address


def test_critical_incidents_come_first_and_every_kind_reads_plainly(page):
    dashboard, keys = Dashboard("test", "host,disk"), ["web,a", 'web,"b,c"', "db,a"]
    times = EPOCH + 60.0 * np.tile(np.arange(20_000), 3)
    rare = [{"field": "status", "value": None, "expected": None, "category": IMAGE}]
    outage = record(
        keys[1],
        "closed",
        30_079,
        kind="stuck",
        peak=0.0,
        severity="critical",
        start_row=20_000,
        magnitude=5.0,
    )
    incidents = [
        record(keys[0], "closed", 100, peak=99.0, fields=rare),
        record(keys[0], "closed", 200, number=2, peak=30.0, severity="critical"),
        outage,
    ]
    more = {"key_columns": ("host", "disk"), "every": 60.0}
    show(
        dashboard,
        np.zeros(60_000),
        keys=keys,
        times=times,
        incidents=[timed(it, times) for it in incidents],
        **more,
    )
    silence = record(
        keys[2], "open", 60_000, kind="missing", severity="critical", lacks_rows=True, start_row=59_999
    )
    silence = replace(silence, start=round(times[-1] * 1e6), magnitude=9.0)
    show(
        dashboard, [0], keys=keys[:1], first=60_000, times=times[-1:] + 3 * 3600, incidents=[silence], **more
    )
    with Server(dashboard, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}#span=whole")
        expect(page.locator(".card:visible")).to_contain_text(
            ["SilentOpen3 h so farhostdbdiskaSends no rows", "Stuck7 dayshostwebdiskb,c", "Outlier1 min"]
        )
        expect(total(page, "Critical, open now")).to_have_text("1")
        expect(page).to_have_title("(1) test · streamrobust")
        expect(page.locator("#chosen-facts")).to_contain_text("20,000 intervals of 1 min")
        page.get_by_text("1 warning").click()
        expect(page.locator("#warnings .reason")).to_have_text(f"status {IMAGE} is rare")
        page.locator(".cards .card").first.click()
        expect(page.locator("#focus")).to_contain_text("Sends no rows")
        expect(page.locator("#chosen")).to_have_text("hostdbdiska")
        assert plotted(chart(page, "x0"), "plot.layout.xaxis.range[1]") >= "2023-11-28 22:32"
        assert plotted(chart(page, "x0"), "plot.layout.shapes.map(shape => shape.name)") == ["critical"]


def test_a_report_needs_no_network_fits_any_width_and_says_what_it_leaves_out(page, tmp_path):
    keys = ["calm", f"</script>{SCRIPT}", "long" * 50 + "-end", *(f"k{i}" for i in range(1097))]
    dashboard, scores = Dashboard(SCRIPT, "pump"), np.ones(1100 * 40)
    values = np.random.default_rng(0).normal(size=(len(scores), 9))
    values[70, 8], scores[70], scores[100] = -1e308, 40, 20
    incidents = [record(key, "closed", 40 * i + 30, peak=4.0) for i, key in enumerate(keys[:1050])]
    show(dashboard, values, scores, keys=keys, shares=np.eye(9)[[8] * len(values)], incidents=incidents)
    page.goto(reported(dashboard, tmp_path))

    expect(page.locator("#source")).to_have_text(SCRIPT)
    expect(page.locator("#chosen")).to_have_text(keys[1])
    expect(page.locator("h3")).to_have_text(["Score", "x8", "x0", "x1", "x2", "x3", "x4"])
    expect(chart(page, "x8").locator(".textpoint")).to_have_text("−1e308")
    page.get_by_text("Show all 9 fields").click()
    expect(page.locator("figure")).to_have_count(10)

    page.get_by_role("searchbox").fill("k1096")
    expect(page.locator("#keys-note")).to_contain_text("leaves out the 100 calmest keys")
    page.get_by_role("searchbox").fill("k900")
    page.locator(".key", has_text="k900").click()
    page.get_by_role("button", name="This key").click()
    page.locator("#warnings-title", has_text="1 warning").click()
    expect(page.locator("#warnings-note")).to_contain_text("1 left out")

    page.get_by_role("searchbox").fill("LONG")
    page.locator(".key", has_text="-end").click()
    expect(page.locator("#chosen")).to_have_text(keys[2])
    for width in (900, 500):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("#chosen").evaluate("name => name.scrollWidth <= name.clientWidth")


def test_the_status_is_true_and_a_restart_leaves_nothing_behind(page):
    dashboard = Dashboard("kafka://broker:9092/pumps", "pump")
    show(
        dashboard,
        np.arange(4000),
        keys=["a", "b&c"],
        partition=3,
        incidents=[record("a", "open", 5, partition=3)],
    )
    dashboard.on_progress(Progress(rows=4000, lag=1234))
    status = page.locator("#status")
    with Server(dashboard, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}#key=3:b%26c")
        expect(page.locator("#chosen")).to_have_text("b&cpartition 3")
        expect(page.locator("#moment")).to_have_text("offset 3,999")
        with compiling("kernel"):
            expect(status).to_contain_text("Compiling")
        dashboard.last_row_time = time.time() - 300
        expect(status).to_contain_text("Stalled for 5")
        with dashboard.lock:
            expect(status).to_have_text("No answer")
            expect(total(page, "Critical, open then")).to_have_text("0")

        drag(page, chart(page, "x0"), 0.25, 0.5)
        expect(page.get_by_text("Reset zoom")).to_be_visible()
        page.get_by_role("button", name="Pause").click()
        show(dashboard, np.arange(4000), keys=["a", "b&c"], partition=3, first=4000)
        dashboard.end(Progress(rows=8000))
        page.wait_for_timeout(1300)
        expect(total(page, "Lag")).to_have_text("1,234")
        page.get_by_role("searchbox").fill("b")
        expect(total(page, "Rows")).to_have_text("8,000")
        assert trace(chart(page, "Score"), "score")["x"][:2] == pytest.approx([3624, 3625], abs=4)
        page.get_by_role("button", name="Resume").click()
        expect(status).to_have_text("Finished")

    show(other := Dashboard("other.csv"), np.zeros(10))
    with Server(other, *server.server_address):
        expect(page.locator("#source")).to_have_text("other.csv")
        expect(page.locator("#moment")).to_have_text("row 9")
        expect(page.locator(".cards .card")).to_have_count(0)
        expect(page.get_by_text("Reset zoom")).to_be_hidden()


@pytest.mark.parametrize("live", [False, True])
def test_an_outage_is_one_card_and_its_members_are_a_click_away(page, tmp_path, live):
    dashboard, keys = Dashboard("test", "host,metric"), [f"web-{i},cpu" for i in range(6)]
    outage = {"severity": "critical", "group": f"{keys[3]}#1", "shared": {"zone": IMAGE}}
    members = [
        record(keys[i], "closed", 100 * i + 50, members=n, **outage) for n, i in enumerate((3, 1, 4), 1)
    ]
    alone = record(keys[0], "closed", 50, severity="critical", magnitude=7.0)
    show(dashboard, np.arange(600), keys=keys, key_columns=("host", "metric"), incidents=[*members, alone])
    with Server(dashboard, "127.0.0.1", 0) as server:
        page.goto(f"{server.url}#span=whole" if live else reported(dashboard, tmp_path))
        cards = page.locator("#critical .card")
        expect(cards).to_contain_text(["web-0", f"Leads 3 keys, all with zone {IMAGE}"])
        expect(page.locator("#incidents-order")).to_contain_text("worst first")
        expect(total(page, "Critical, open now" if live else "Critical")).to_have_text("0" if live else "2")
        cards.last.click()
        page.locator("#members button", has_text="web-4").click()
        expect(page.locator("#focus")).to_contain_text("One of 3 keys")
        expect(page.locator("#chosen")).to_have_text("hostweb-4metriccpu")
        expect(page.locator("#moment")).to_have_text("row 450")
        expect(cards.last).to_have_attribute("aria-current", "true")
        page.get_by_role("searchbox").fill("web-2 cpu")
        expect(page.locator(".key .name")).to_have_text(["hostweb-2metriccpu"])


def test_a_backtests_mistakes_are_each_a_click_from_their_rows(page, tmp_path):
    dashboard, keys = Dashboard("test", "key"), [f"k{i}" for i in range(1200)]
    faults = [Period(300 * i + 100, 300 * i + 110, (keys[i],)) for i in range(1175, 1200)]
    dashboard.backtest.faults, false = faults, record("k5", "closed", 1600, severity="critical")
    show(dashboard, np.random.default_rng(0).normal(size=(300 * 1200, 3)), keys=keys, incidents=[false])
    dashboard.backtest = BacktestResults(faults, faults, {false.group})
    page.goto(reported(dashboard, tmp_path))
    expect(page.locator("#missed .card")).to_have_count(25)
    page.locator("#missed .card").last.click()
    expect(page.locator("#chosen")).to_have_text("k1199")
    expect(page.locator("#moment")).to_have_text("row 359,800 · known fault")
    page.locator("#false .card", has_text="False page").click()
    expect(page.locator("#moment")).to_have_text("row 1,600")


def test_shares_read_as_percentages_and_lines_are_true_to_the_rows(page, tmp_path):
    dashboard, times = Dashboard("test"), EPOCH + 60.0 * np.arange(200_000)
    values, scores = np.tile([7.912e-5, 1 / 3], (len(times), 1)), np.ones(len(times))
    values[1000, 0], scores[1000], values[1010:1012, 1] = 0.2712, 9, np.nan
    fields = [{"field": "status=500", "value": 0.2712, "expected": 7.912e-5}]
    incident = timed(record("", "closed", 1000, severity="critical", fields=fields), times)
    bands = {"forecasts": np.full(values.shape, 0.01), "margins": np.full(values.shape, 1.5), "every": 60.0}
    show(dashboard, values, scores, times=times, names=("status=500", "ms"), incidents=[incident], **bands)
    page.goto(reported(dashboard, tmp_path))
    page.locator("#critical .card", has_text="27.12% ↑ expected 0.007912%").click()
    expect(page.locator("#moment")).to_contain_text("row 1,000")
    expect(chart(page, "ms").locator(".readout b")).to_have_text("0.333333")
    assert min(filter(None, trace(chart(page, "status=500"), "band")["y"])) >= 0
    assert trace(chart(page, "ms"), "value")["x"].count(None) == 2  # One is the gap, and one the end.
    page.goto(f"{page.url.partition('#')[0]}#key=&from={times[990]}&to={times[1500]}")
    expect(page.locator("#moment")).to_contain_text("row 1,032")  # which is the last that is kept
    line, axis = trace(chart(page, "ms"), "value")["x"], plotted(chart(page, "ms"), "plot.layout.xaxis.range")
    assert np.datetime64(axis[1]) - np.datetime64(line[-2]) == np.timedelta64(30, "s")


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_a_touch_reads_a_value(browser, tmp_path):
    show(dashboard := Dashboard("test"), np.arange(101) + 0.5)
    with opened(browser, **PHONE) as page:
        page.goto(reported(dashboard, tmp_path))
        chart(page, "x0").locator(".nsewdrag").tap()
        expect(chart(page, "x0").locator(".readout b")).to_have_text("50.5")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_printed_report_has_every_chart_card_note_and_figure(page, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("no pdftotext on PATH")
    dashboard, rows = Dashboard("test"), np.arange(6000)
    values = 1000.0 * np.arange(1, 13) + np.random.default_rng(0).normal(size=(6000, 12))
    values[5990] += 777  # the chart of each field writes this value at its right edge
    cards = [
        record("", "closed", 90 * i + 7, number=i, severity=("warning", "critical")[i % 2])
        for i in rows[:60].tolist()
    ]
    show(dashboard, values.round(), incidents=cards)
    dashboard.on_summary(["Note: Time ran backwards.", "Fields used: twelve", "Bad row: line 7: too short"])
    table = [{"sensitivity": 0.5, "false_per_key_week": 1234.125, "delay_rows": None}]
    dashboard.backtest = BacktestResults([Period(1000, 2000), Period(0, 10, ("another",))], table=table)
    page.goto(reported(dashboard, tmp_path))
    shapes = plotted(chart(page, "Score"), "plot.layout.shapes.filter(shape => shape.name == 'fault')")
    assert [(shape["x0"], shape["x1"]) for shape in shapes] == [pytest.approx((1000, 2000), abs=20)]

    page.pdf(path=tmp_path / "report.pdf")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "report.pdf", "-"], text=True)
    wanted = ["Time ran backwards", "twelve", "line 7: too short", "Backtest", "marked row"]
    wanted += ["False per key and week", "1,234.125"]
    wanted += [f"Row {card.row:,} " for card in cards] + [f"x{j} " for j in range(12)]
    assert [piece for piece in wanted if piece not in text.replace("\n", " ")] == []
    assert text.count("5,000") >= 13  # a tick of each chart
    assert all(f"{thousands},77" in text or f"{thousands},78" in text for thousands in range(1, 13))
    expect(page.locator("figure")).to_have_count(7)
