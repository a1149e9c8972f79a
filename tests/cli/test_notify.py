import re
from pathlib import Path

from tests.connectors.servers import Server
from tests.streaming import pumps, write_csv


def summaries(command, columns, flags=""):
    write_csv(Path("plant.csv"), columns)
    with Server() as webhook:
        done = command(f"monitor plant.csv --key pump {flags} --notify {webhook.url}/secret")
    assert done.status == 0
    assert "secret" not in done.err
    return [body["summary"] for body in webhook.bodies if body["severity"] == "critical"]


def test_only_what_is_open_at_the_end_of_a_file_pages(command):
    columns = pumps(3000)
    columns["heat"][2000], columns["heat"][2999] = 300, 200
    (summary,) = summaries(command, columns)
    assert re.match(rf"{columns['pump'][2999]}: outlier \(heat is 200, expected \d", summary)


def test_a_silent_key_and_a_missing_field_read_plainly(command):
    columns = pumps(3000) | {"at": [1_700_000_000 + 30 * row for row in range(3000)]}
    columns["pump"] = ["a", "b"] * 1300 + ["a"] * 400
    columns["heat"] = [*columns["heat"][:2700], *[None] * 300]
    found = summaries(command, columns, "--time at")
    assert sorted(found) == ["a: missing (heat has no value)", "b: missing (no rows)"]
