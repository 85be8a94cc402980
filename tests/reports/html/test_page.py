"""Tests of the HTML report in Chromium."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import hintmix

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM_PATH, reason="needs Chromium")]

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Used in a model name and in outputs. The page must display it as text.
UNTRUSTED_MARKUP = " </script><img src=x onerror=alert(1)><!--{data}"


@pytest.fixture
def page(run_methods):
    """Open the report of two models."""
    run_methods(["zero-shot"], model_name="plain", scores=(50, 50), max_tokens=70)
    run_directory = run_methods(
        ["zero-shot", "few-shot", "mop", "autohint", "auto", "knn"],
        model_name=f"big{UNTRUSTED_MARKUP}",
        incorrect_output=UNTRUSTED_MARKUP,
        max_tokens=70,
        settings={"ape.max_tokens": 70},
    )
    with open_report(run_directory) as page:
        yield page


@contextmanager
def open_report(run_directory):
    """Yield the report's page. Fail on any request, error, dialog or console message."""
    report_path = run_directory / "report.html"
    report_path.write_text(hintmix.render(hintmix.report(run_directory), "html"), "utf-8")
    unexpected_events = []

    def record_event(event):
        unexpected_events.append(event)

    def record_network_request(request):
        if not request.url.startswith("file:"):
            record_event(request)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=OFFLINE_ARGUMENTS)
        page = browser.new_page(offline=True)
        for event_name in ("pageerror", "dialog", "console"):
            page.on(event_name, record_event)
        page.on("request", record_network_request)
        page.goto(report_path.as_uri())
        yield page
        assert page.locator("img").count() == 0
        browser.close()
    assert not unexpected_events


def test_page_navigates_from_leaderboard_to_single_row(page):
    ranking_rows = page.locator("section", has_text="Models").first.locator(".ranking-row")
    expect(ranking_rows).to_contain_text(["50.0", "gap 30.0, significant"])
    page.get_by_role("button", name=f"big{UNTRUSTED_MARKUP}").click()
    expect(page.get_by_text("gap 0.0, not significant").first).to_be_visible()
    expect(page.get_by_label("Score against tokens").locator("circle")).to_have_count(6)

    page.get_by_label("a/one, mop").click()
    cell = page.locator("#cell")
    scatter_plot = cell.get_by_label("Training inputs by expert")
    expect(scatter_plot.locator("circle > title")).to_have_count(30)
    expect(cell.get_by_label("K-Means-Auto").locator("circle")).to_have_count(9)
    cell.locator(".expert summary").first.click()
    expect(cell.locator(".expert td").first).to_contain_text("word")

    rows = cell.locator(".rows tbody tr")
    expect(rows).to_have_count(25)
    cell.get_by_role("button", name="improved 24").click()
    expect(rows).to_have_count(24)
    expect(rows.first).to_contain_text(UNTRUSTED_MARKUP.strip())
    cell.get_by_label("Search the rows").fill("WORD77")
    expect(rows).to_have_count(1)
    cell.get_by_role("combobox").select_option("few-shot")
    expect(rows).to_have_count(0)

    page.get_by_label("a/two, autohint").click()
    expect(cell).to_contain_text("Hints, iteration 1")
    for method in ("auto", "knn"):
        page.get_by_label(f"a/two, {method}:").click()
        expect(cell.locator("h2")).to_have_text(f"a/two, {method}")

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


async def record_builtin_trace_keys(context):
    for key in ("iterations", "candidates", "entrants", "experts", "map"):
        context.record_trace(key, UNTRUSTED_MARKUP)
    return hintmix.methods.PromptMixture(experts=(hintmix.methods.Expert("Copy."),))


def test_page_shows_trace_of_user_method_as_text(run_methods):
    with open_report(run_methods([record_builtin_trace_keys])) as page:
        page.get_by_label(re.compile("a/one, .*record_builtin_trace_keys")).click()
        page.get_by_text("search.json").click()
        expect(page.locator("#cell")).to_contain_text(f'"map": "{UNTRUSTED_MARKUP}"')
