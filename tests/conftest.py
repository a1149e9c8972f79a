import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """With STREAMROBUST_NO_SKIPS set, a test that lacks a broker or a browser fails."""
    if report.skipped and os.environ.get("STREAMROBUST_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = (
            "failed",
            f"skipped, which is not allowed here: {report.longrepr[2]}",
        )
    return report


def pytest_collection_modifyitems(items):
    """Start the tests that wait for minutes first, so that the others run meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_default_waits.py")
