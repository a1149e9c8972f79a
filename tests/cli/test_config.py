import re
from pathlib import Path

import pytest


@pytest.fixture
def configured(command):
    def run(text, line="monitor pumps.csv"):
        Path("my.toml").write_text(text, encoding="utf-8")
        return command(f"{line} --config my.toml")

    return run


def test_a_file_gives_what_its_flags_would(command, configured):
    text = """\ufeff
        source = "pumps.csv"
        key = "pump"
        fields = ["load", "heat"]
        missing = [-200, 1.5]
        rate = 1e-4
        max_keys = 5
        no-header = false
    """
    flags = "--key pump --fields load,heat --missing=-200 --missing 1.5 --rate 1e-4 --max-keys 5"
    assert configured(text, "monitor").lines == command(f"monitor pumps.csv {flags}").lines != []


def test_the_command_line_wins(configured):
    assert len(configured('emit = "all"').lines) == 3000
    assert len(configured('emit = "all"', "monitor pumps.csv --emit alerts").lines) < 30


@pytest.mark.parametrize(
    ("flags", "is_found"),
    [("", False), ("--min-change rpm=1", False), ("--min-change heat=1", True), ("--min-change 1", True)],
)
def test_a_setting_for_one_field_holds_unless_a_flag_covers_that_field(configured, flags, is_found):
    text = "[field.heat]\nmin-change = 500\n[field.load]\nmin-change = 500"
    done = configured(text, f"monitor pumps.csv {flags}")
    assert (done.status, 2500 in [line["row"] for line in done.lines]) == (0, is_found)


@pytest.mark.parametrize("table", ["key", "keys"])
@pytest.mark.parametrize(
    ("own", "severity"),
    [
        ('"p*"]\nfor = "5m"', "warning"),
        ('"p*".field.heat]\ndirection = "down"', "warning"),
        ('"p*".field.load]\ndirection = "down"', "critical"),
        ('"q*"]\nfor = "5m"', "critical"),
    ],
)
def test_a_table_sets_the_keys_that_match_its_pattern(configured, table, own, severity):
    done = configured(f'key = "pump"\nemit = "incidents"\n[{table}.{own}')
    assert {line["severity"] for line in done.lines if line["start_row"] == 2500} == {severity}


def test_an_item_of_a_list_is_one_name(configured):
    Path("odd.csv").write_text('"heat, in",load\n1,2\n')
    assert "Fields used: heat, in\n" in configured('fields = ["heat, in"]', "monitor odd.csv").err


def test_one_file_serves_several_commands(configured):
    done = configured('target = "heat"\nrate = 0.01', "learn pumps.csv")
    assert (len(done.lines), "learn has no use for rate" in done.err) == (3000, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat = 0.1", "there is no setting 'rat': did you mean 'rate'?"),
        ("[field.heat]\nmin-chang = 1", "did you mean 'min-change'?"),
        ("[field.heat]\nrate = 0.1", "rate cannot be set for one field"),
        ("[fields.heat]\nmin-change = 1", "only [field.NAME] and"),
        ('[key."a*"]\nrate = 0.1', "must be PATTERN:FLAG=VALUE"),
        ("[field]\nmin-change = 1", "needs a field's name"),
        ("rate = [1, 2]", "rate takes one value"),
        ("fields = [[1]]", "nothing nested"),
        ('emit = "some"', "my.toml: emit:"),
        ("max-keys = 0", "my.toml: max-keys:"),
        ("key = pump", "line 1, column 7"),
    ],
)
def test_a_mistake_is_refused_by_name(configured, text, message):
    done = configured(text)
    assert done.status == 2
    assert message in re.sub(r"[\s│]+", " ", done.err)


def test_a_missing_file_is_named(command):
    assert "cannot read nowhere.toml" in command("monitor pumps.csv --config nowhere.toml").err
