import shutil

import pytest
from matplotlib.text import Text
from PIL import Image

from tests.report.synthetic_results import MARKUP_NAMES
from tests.support import require_resource

FIGURES = "scores critical pvalues roc precision calibration decision confusion tuning members learning epochs errors"


@pytest.fixture(scope="module")
def page(markup_results):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    require_resource(chromium, "needs chromium")
    offline_flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    url = (markup_results.path / "report.html").as_uri()
    problems = []

    def record_external_request(request):
        if not request.url.startswith((url, "data:")):
            problems.append(request)

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=offline_flags) as browser,
    ):
        page = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, problems.append)
        page.on("request", record_external_request)
        page.goto(url)
        yield page
    assert problems == []


def read_column(leaderboard, number):
    return leaderboard.locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()


def test_the_leaderboard_sorts_and_filters(page):
    leaderboard = page.locator(".board").first
    for descending in (True, False):
        leaderboard.get_by_role("button", name="Accuracy").click()
        *scores, failed = read_column(leaderboard, 5)
        assert (len(scores), failed) == (12, "") and scores == sorted(scores, reverse=descending)
    leaderboard.get_by_label("Filter rows").fill("SURF [bold")
    assert (read_column(leaderboard, 2), leaderboard.locator("output").inner_text()) == (["[bold]"], "1 of 13 rows")
    leaderboard.get_by_label("Filter rows").fill("")
    assert set(read_column(leaderboard, 2)) >= set(MARKUP_NAMES[:5])


def test_the_verdict_comes_first_and_names_stay_text(page, markup_results):
    assert page.locator("header .verdict p").first.inner_text().startswith(markup_results.verdicts[0].sentence[:30])
    assert (page.title(), page.locator("script").count()) == (MARKUP_NAMES[0], 1)
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == len(
        markup_results.figures
    )


def test_a_button_copies_the_tables_latex(page, markup_results):
    page.locator(".board .copy").first.click()
    page.get_by_text("Copied").wait_for()
    expected = (markup_results.path / f"tables/leaderboard-{markup_results.leaderboards[0].name}.tex").read_text()
    assert page.evaluate("navigator.clipboard.readText()").replace("\r\n", "\n") == expected


def test_every_figure_is_one_column_wide_in_both_formats(markup_results):
    assert {name.partition("-")[0] for name in markup_results.figures} == set(FIGURES.split())
    for file in markup_results.figures.values():
        with Image.open(file) as image:
            assert image.width == 3.5 * 300
        pdf = file.with_suffix(".pdf").read_bytes()
        assert b"/Type3" not in pdf and pdf.startswith(b"%PDF")


def test_a_figure_shows_names_as_text_and_the_demo_stamp(markup_results):
    texts = markup_results.figure(f"calibration-{markup_results.leaderboards[0].name}").findobj(Text)
    shown = {text.get_text() for text in texts if not text.get_parse_math()}
    assert shown >= {*MARKUP_NAMES[:4], "SYNTHETIC DEMO DATA"}
