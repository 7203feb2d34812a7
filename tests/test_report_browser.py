"""The page in a real browser."""

import shlex
import shutil

import pytest
from report_folders import CONTROLS, NASTY, SPELLED, record, write_campaign, write_nasty_campaign

from onnxfuzz.report.html import write_report

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome on the PATH")
SHOWN = ".entry:not([hidden])"


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def visit(browser):
    """Opens a folder's report. Any error in the page, or request for another file, fails the test."""
    trouble = []

    def open_report(folder, **options):
        address = write_report(folder).as_uri()
        page = browser.new_page(**options)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url == address or trouble.append(request.url))
        page.goto(address)
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def many(tmp_path):
    """500 findings. Each hundred has one verdict, and each ten one cause."""
    verdicts = ("crash", "hang", "wrong-result", "refused-valid", "wrong-error")
    records = [
        record(f"f{index:03}", verdicts[index // 100], ("Add", "AddMore")[index // 10 % 2], rule=f"r{index // 10}")
        | {"accepted": index >= 490}
        for index in range(500)
    ]
    return write_campaign(tmp_path, records)


def test_three_findings_are_open_with_expected_beside_actual(visit, tmp_path):
    write_campaign(tmp_path, [record("a"), record("b", "hang"), record("c", "wrong-error")])
    page = visit(tmp_path, permissions=["clipboard-read", "clipboard-write"])
    assert page.locator(".entry[open] .badge").all_inner_texts() == ["hang", "wrong-result", "wrong-error"]
    entry = page.locator("#finding-a")
    assert entry.locator("pre").inner_text().splitlines() == ["y = Relu(x), opset 14", "x = float[2] {1.5, -2.0}"]
    expected, actual = (
        entry.locator(".evidence p", has_text=text).bounding_box() for text in ("wanted of a", "got of a")
    )
    assert expected["y"] == actual["y"] and expected["x"] + expected["width"] < actual["x"]
    assert [line.bounding_box()["height"] > 50 for line in page.locator("figure .line").all()] == [True] * 3
    entry.locator("button").first.click()
    entry.locator(".copied").wait_for()
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied == ["onnxfuzz", "replay", str(tmp_path / "findings/a.json"), "--runtime", "1.24.4"]


def test_five_hundred_findings_are_filtered(visit, many):
    page = visit(many)
    filters, shown = page.locator("#findings form"), page.locator(SHOWN)
    passing = filters.locator("output").inner_text
    assert (shown.count(), passing()) == (40, "500 of 500")
    page.click(".more")
    assert shown.count() == 500
    for verdict in ("hang", "wrong-error"):
        filters.locator(".chip", has_text=verdict).click()
    assert passing() == "200 of 500"
    filters.get_by_label("one for each cause").check()
    assert shown.count() == 20
    filters.get_by_label("Status").select_option("accepted")
    assert shown.get_attribute("id") == "finding-f490"
    filters.get_by_label("Filter findings").fill("GOT f497")
    assert shown.get_attribute("id") == "finding-f497"
    filters.get_by_label("Filter findings").fill("nowhere")
    assert shown.count() == 0 and page.is_visible("#findings .empty")


def test_the_matrix_and_links_lead_to_findings(visit, many):
    page = visit(many)
    page.get_by_label("only operators with a failure").check()
    assert page.locator(".matrix tbody th:visible").all_inner_texts() == ["Add", "AddMore"]
    page.get_by_role("link", name="Add", exact=True).click()
    assert page.inner_text("#findings output") == "250 of 500"
    page.goto(page.url.replace("#findings", "#finding-f333"))
    page.locator("#finding-f333 .expected").wait_for()


def test_the_page_reads_on_a_phone_without_scripts(visit, many):
    page = visit(many, java_script_enabled=False, viewport={"width": 375, "height": 700})
    assert page.locator(SHOWN).count() == 500 and not page.is_visible("#findings form")
    page.locator(".entry summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_names_and_messages_stay_text(visit, tmp_path):
    page = visit(write_nasty_campaign(tmp_path))
    assert page.title() == "1 new finding · onnxfuzz"
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    places = ("h1", "header p", ".notice", ".title", ".entry pre", ".expected", ".happened", ".facts", "#not-seen")
    for selector in (*places, ".matrix", "#never-accepted"):
        assert NASTY + SPELLED in page.locator(selector).first.text_content(), selector
    assert page.text_content(".entry details pre") == NASTY + "\n"
    assert not set(CONTROLS[1:]) & set(page.content())
    [file] = (tmp_path / "findings").iterdir()
    command = shlex.split(page.locator(".command code").first.text_content())
    assert command == ["onnxfuzz", "replay", str(file), "--provider", NASTY + SPELLED]
    page.click(".facts a")
    assert page.locator(".entry:target").count() == 1
