"""The page in real browsers."""

import shlex

import pytest
from browsers import ChromiumTab, chromium, firefox
from report_folders import CONTROLS, NASTY, SPELLED, record, summary_of, write_campaign, write_nasty_campaign

from onnxfuzz.report.html import write_report

SHOWN = ".entry:not([hidden])"
SEARCH = "#defects [name=q]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def firefox_tab(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def chromium_page(browser):
    """Any error in the page, or request for another file, fails the test."""
    trouble = []

    def new_page(**options):
        page = browser.new_page(**options)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: "/report.html" in request.url or trouble.append(request.url))
        return page

    yield new_page
    for context in browser.contexts:
        context.close()
    assert trouble == []


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    if request.param == "firefox":
        return request.getfixturevalue("firefox_tab")
    return ChromiumTab(request.getfixturevalue("chromium_page")())


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """The address of a page of 60 defects with two findings each. Each twenty defects have one verdict."""
    verdicts, operators = ("crash", "hang", "accepted-invalid"), ("Add", "com.microsoft::AddWithAVeryLongNameIndeed")
    records = [
        record(f"f{index:03}", verdicts[index // 40], operators[index // 2 % 2], rule=f"r{index // 2}")
        | {"accepted": index >= 110}
        for index in range(120)
    ]
    rows = [
        *summary_of(records)["rows"],
        ["Add", 7, "tensor(int8)", "crash", None, 3],
        ["graphs", 13, "tensor(int8)", "wrong-result", None, 1],
        *(
            ["Xor", 7, f"tensor({name})", "match", None, 1]
            for name in ["double", "bool", "string", "int16", "int32", "int64"]
        ),
        *(["Xor", 7, f"tensor(uint{bits})", "match", None, 1] for bits in (8, 16, 32, 64)),
    ]
    records.append(record("graph", ops=["Neg", "Abs"], accepted=True))
    allowed = {"Abs": {"13": ["tensor(float)", "tensor(int8)"]}}
    return write_report(write_campaign(tmp_path_factory.mktemp("many"), records, rows=rows, allowed=allowed)).as_uri()


def passing(tab):
    return int(tab.texts("#defects output")[0].split()[0])


def test_a_few_defects_are_open_with_expected_beside_actual(chromium_page, tmp_path):
    write_campaign(tmp_path, [record("a"), record("b", "hang"), record("c", "wrong-error")])
    page = chromium_page(permissions=["clipboard-read", "clipboard-write"])
    page.goto(write_report(tmp_path).as_uri())
    assert page.locator(".entry[open] .badge").all_inner_texts() == ["crash-on-valid", "wrong-result", "missing-check"]
    entry = page.locator("#finding-a")
    assert entry.locator("pre").inner_text().splitlines() == ["y = Relu(x), opset 14", "x = float[2] {1.5, -2.0}"]
    expected, actual = (entry.locator("p", has_text=text).bounding_box() for text in ("wanted of a", "got of a"))
    assert expected["y"] == actual["y"] and expected["x"] + expected["width"] < actual["x"]
    assert [line.bounding_box()["height"] > 50 for line in page.locator("figure .line").all()] == [True] * 3
    entry.locator("button").first.click()
    entry.locator(".copied").wait_for()
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied == ["onnxfuzz", "replay", str(tmp_path / "findings/a.json"), "--runtime", "1.24.4"]


def test_filters_and_their_counts_agree(tab, many):
    tab.open(many)
    assert (tab.count(SHOWN), passing(tab)) == (25, 61)
    tab.click(".more")
    assert tab.count(SHOWN) == 61
    tab.click(".chip:has([value=exhaustion])")
    assert passing(tab) == 20
    tab.type(SEARCH, "op:addwithaverylongnameindeed")
    assert passing(tab) == 10
    assert tab.texts(".chip b") == ["0", "10", "10", "10"]


def test_a_search_finds_no_boilerplate(chromium_page, many):
    tab = ChromiumTab(chromium_page())
    for words, count in {"op:Add": 30, "GOT+f097": 1, "reproduce": 0, "replay": 0, "expected": 0}.items():
        tab.open(f"{many}?q={words}")
        assert (passing(tab), len(tab.texts("#defects .empty"))) == (count, not count)


def test_a_view_survives_a_reload_and_comes_back(tab, many):
    tab.open(many)
    tab.type(SEARCH, "op:Add")
    tab.click(".chip:has([value=exhaustion])")
    tab.click(f"{SHOWN} > summary")
    tab.until("location.search.includes('open=defect')")
    view = (passing(tab), tab.each(".entry[open]", "e.id"))
    assert (view[0], len(view[1])) == (10, 1)
    tab.open(tab.value("location.href"))
    assert (passing(tab), tab.each(".entry[open]", "e.id")) == view
    tab.click(".chip:has([value=exhaustion])")
    tab.back()
    assert (passing(tab), tab.each(".entry[open]", "e.id")) == view
    tab.open(many)
    tab.type(SEARCH, "nowhere")
    tab.back()
    assert (passing(tab), tab.each(SEARCH, "e.value")) == (61, [""])


def test_a_link_opens_a_finding_inside_its_defect(tab, many):
    tab.open(f"{many}#finding-f101")
    assert tab.texts("#finding-f101 .happened p") == ["got of f101"]


def test_every_failing_cell_leads_to_defects(tab, many):
    tab.open(f"{many}?failing=on")
    assert "Abs" not in tab.texts(".matrix tbody th")
    cells = {
        "[data-name=Add] [data-opset='14']": ("op:Add opset:14 type:float", 30, 1),
        "[data-name=Add] [data-opset='7']": ("op:Add", 30, 0),
        "[data-name=graphs] [data-opset='13']": ("is:graph", 1, 0),
    }
    for row, view in cells.items():
        tab.click(f"{row} .cell a")
        assert (*tab.each(SEARCH, "e.value"), passing(tab), tab.count(f"{SHOWN}[open]")) == view
    tab.back()
    assert tab.each(SEARCH, "e.value") == ["op:Add"]


def test_the_keyboard_moves_through_the_cells(tab, many):
    tab.open(many)
    tab.each("[name=failing]", "e.focus()")
    said = []
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowDown"):
        tab.press(key)
        said += tab.texts("#cell")
    assert [text.partition(", ")[2] for text in said] == [
        "opset 13, float: not tried",
        "opset 13, double: not allowed by the schema",
        "opset 13, int8: cases: 7 match",
        "opset 7, int8: cases: 3 crash",
    ]
    tab.press("Enter")
    assert tab.each(SEARCH, "e.value") == ["op:Add"]


def test_a_phone_keeps_names_and_headings(tab, many):
    tab.open(f"{many}#finding-f003", width=380)
    assert tab.value("[innerWidth, document.documentElement.scrollWidth <= innerWidth]") == [380, True]
    assert not any(tab.each(".matrix tbody th, .entry:not([hidden]) .title", "e.scrollWidth > e.clientWidth"))
    assert all(tab.each(".matrix", "(e.style.maxHeight = '200px', e.scrollTo(999, 999), e.scrollLeft && e.scrollTop)"))
    [frame] = tab.each(".matrix", "e.getBoundingClientRect().toJSON()")
    assert all(abs(left - frame["left"]) < 2 for left in tab.each(".matrix tbody th", "e.getBoundingClientRect().left"))
    assert all(abs(top - frame["top"]) < 2 for top in tab.each(".matrix .type", "e.getBoundingClientRect().top"))


def test_the_page_reads_without_scripts(chromium_page, many):
    page = chromium_page(java_script_enabled=False, viewport={"width": 380, "height": 700})
    page.goto(many)
    assert page.locator(SHOWN).count() == 61 and not page.is_visible("#defects form")
    page.locator(".entry summary").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_names_and_messages_stay_text(tab, tmp_path):
    tab.open(write_report(write_nasty_campaign(tmp_path)).as_uri())
    assert tab.value("document.title") == "1 new defect · onnxfuzz"
    assert (tab.count("script"), tab.count("img"), tab.count("a[href^=javascript]")) == (1, 0, 0)
    places = ("h1", "header p", ".notice", ".title", ".case", ".stack", ".expected", ".happened", ".facts", ".about")
    for selector in (*places, "#not-seen", ".matrix", "#never-accepted", "#gaps"):
        assert NASTY + SPELLED in tab.each(selector, "e.textContent")[0], selector
    assert tab.each(".log pre", "e.textContent") == [NASTY + "\n"]
    assert not set(CONTROLS[1:]) & set(tab.value("document.documentElement.outerHTML"))
    [file] = (tmp_path / "findings").iterdir()
    command = shlex.split(tab.each(".command code", "e.textContent")[0])
    assert command == ["onnxfuzz", "replay", str(file), "--provider", NASTY + SPELLED]
    tab.click(".facts a")
    assert tab.count(".entry :target") == 1
