"""`onnxfuzz report` and its page. The findings here are invented, except in the test of a real campaign."""

import codecs
import html
import json
import os
import re
import shlex

import pytest
from report_folders import record, summary_of, write_campaign, write_findings

from onnxfuzz.report import plots
from onnxfuzz.report.conformance import matrix, rule_coverage
from onnxfuzz.report.html import write_report
from onnxfuzz.report.stored import Moment, Row, StoredCampaign
from onnxfuzz.store.baseline import Baseline, Entry


def page_of(folder):
    return write_report(folder).read_text("utf-8")


def listed(page):
    return re.findall(r'<details class="entry" id="finding-([^"]+)"', page)


def replay_commands(page):
    return [shlex.split(html.unescape(each)) for each in re.findall(r"<code>(onnxfuzz replay .*?)</code>", page)]


def test_a_real_campaign_is_reported_and_the_command_on_the_page_reproduces(cli, tmp_path):
    options = ["--ops", "MaxpoolWithMask", "--runtime", "1.24.4", "--cases", 150, "--seed", 1, "--jobs", 1]
    result = cli("run", *options, "--no-guidance", "--out", "my résultats", json=True).json
    assert cli("report", "my résultats", "--html", "page.html", "--junit", "junit.xml").returncode == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert sorted(listed(page)) == sorted(each["id"] for each in result["findings"]) != []
    assert f'failures="{len(result["findings"])}"' in (tmp_path / "junit.xml").read_text()
    assert "Cases judged over time" in page and 'class="cell fatal" title=' in page
    worst = next(each for each in result["findings"] if each["id"] == listed(page)[0])
    assert cli(*replay_commands(page)[0][1:], json=True).json["results"][0]["verdict"] == worst["verdict"]


def test_new_findings_come_first_and_the_worst_first_among_them(tmp_path):
    records = [record("a", "wrong-error"), record("b", "crash", accepted=True), record("c", "hang")]
    write_findings(write_campaign(tmp_path, records), [record("d", "out-of-bounds")])
    page = page_of(tmp_path)
    assert listed(page) == ["c", "a", "b", "d"]
    assert "2 new findings" in page and "also holds 1 finding that" in page and "Keep this page private" in page


def test_ten_thousand_findings_need_no_summary(tmp_path):
    # One cause for all, so that a list of related findings in each would make the page quadratic.
    write_findings(tmp_path, [record(f"f{index}", signature="Relu: wrong-result: values") for index in range(10_000)])
    page = page_of(tmp_path)
    assert len(listed(page)) == 10_000
    assert len(page) < 10_000 * 2000
    assert "no readable campaign.json" in page


def test_a_baseline_can_be_applied_afterwards(cli, tmp_path):
    old, new = record("old"), record("new")
    write_campaign(tmp_path / "onnxfuzz-out", [old, new])
    Baseline([Entry(old["signature"], "known"), Entry("Abs: hang: valid", "since fixed")]).write(tmp_path / "base.json")
    assert cli("report", "--baseline", "base.json", "--markdown", "summary.md").returncode == 0
    for text in ((tmp_path / name).read_text("utf-8") for name in ("onnxfuzz-out/report.html", "summary.md")):
        assert "1 new finding" in text and "since fixed" in text


def test_damaged_files_are_named_and_the_rest_is_reported(cli, tmp_path):
    write_campaign(tmp_path, [record("good"), record("gone"), record("typed", happened=3), record("fine", "match")])
    (tmp_path / "findings/gone.json").unlink()
    (tmp_path / "findings/cut.json").write_text('{"onnxfuzz_case": 1, "fin')
    os.mkfifo(tmp_path / "findings/pipe.json")
    result = cli("report", ".", "--junit", "junit.xml")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert listed(page) == ["good"]
    assert all(name in result.stderr and name in page for name in ("gone", "typed", "fine.json", "cut", "pipe"))
    assert 'errors="5"' in (tmp_path / "junit.xml").read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[]", "Expected `object`"),
        ("[" * 100_000, "recursion"),
        ('{"onnxfuzz_campaign": 1', "Expecting"),
        (json.dumps(summary_of([], onnxfuzz_campaign=2)), "format 2"),
        (json.dumps(summary_of([], seconds=float("nan"))), "$.seconds"),
        (json.dumps(summary_of([], cases=10**400)), "$.cases"),
        (json.dumps(summary_of([], rows=[["Abs"]])), "fill the columns"),
        (json.dumps(summary_of([], rows=[["Abs", "<b>", "", "match", None, 1]])), "$.rows[0][1]"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_summary_is_explained_and_costs_no_finding(tmp_path, content, cause):
    write_findings(tmp_path, [record("kept")])
    (tmp_path / "campaign.json").write_text(content)
    [error] = StoredCampaign.read(tmp_path).errors.values()
    assert cause in error
    assert listed(page_of(tmp_path)) == ["kept"]


def test_files_with_a_bom_and_half_a_surrogate_pair_are_read(tmp_path):
    write_campaign(tmp_path, [record("a", happened="half \ud800")], engine="other \udc00")
    for path in tmp_path.rglob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes() + b"\r\n")
    page = page_of(tmp_path)
    assert r"half \ud800" in page and r"other \udc00" in page


@pytest.mark.parametrize(("name", "cause"), [("absent", "does not exist"), (".", "neither campaign.json nor")])
def test_another_folder_is_refused(cli, tmp_path, name, cause):
    result = cli("report", name)
    assert result.returncode == 2 and cause in result.stderr
    assert not list(tmp_path.rglob("*.html"))


def test_only_links_that_the_user_names_are_followed(cli, tmp_path):
    folder = write_campaign(tmp_path / "out", [])
    (tmp_path / "precious").write_text("kept")
    (folder / "report.html").symlink_to(tmp_path / "precious")
    (tmp_path / "link.md").symlink_to(tmp_path / "summary.md")
    assert cli("report", folder, "--markdown", "link.md").returncode == 0
    assert (tmp_path / "precious").read_text() == "kept"
    assert "No findings" in (folder / "report.html").read_text("utf-8")
    assert "no findings" in (tmp_path / "summary.md").read_text("utf-8")


def test_the_command_names_an_interpreter_unless_it_came_with_the_folder(tmp_path):
    folder = tmp_path / "out"
    for python, shown in ((tmp_path / "my build/python", None), (folder / "python", "1.24.4")):
        write_campaign(folder, [record("a")], runtime_arguments=["--runtime", str(python), "--json", "elsewhere"])
        assert replay_commands(page_of(folder))[0][3:] == ["--runtime", shown or str(python)]


def test_a_cell_shows_its_worst_verdict():
    rows = [
        Row("Add", 14, "tensor(float)", "match", None, 1000),
        Row("Add", 14, "tensor(float)", "crash", None, 1),
        Row("Add", 14, "tensor(int8)", "rejected", None, 9),
        Row("Add", 14, "tensor(int8)", "match", None, 2),
        Row("Add", 7, "seq(tensor(float))", "unsupported", None, 3),
    ]
    columns, [add] = matrix(rows)
    assert columns == ["float", "int8", "sequence"]
    assert (add.cases, add.has_findings) == (1015, True)
    assert add.by_opset == {
        7: [None, None, ("unsupported", "3 unsupported")],
        14: [("fatal", "1 crash, 1,000 match"), ("match", "2 match, 9 rejected"), None],
    }


def test_a_rule_is_listed_until_a_case_breaks_it():
    rows = [Row("MaxPool", 22, "tensor(float)", "match", None, 1), Row("Undeclared", 1, "", "match", None, 1)]
    before = rule_coverage(rows)
    first, *rest = before.never["MaxPool"]
    after = rule_coverage([*rows, Row("MaxPool", 22, "tensor(float)", "rejected", first.name, 1)])
    assert before.total == before.missed == after.total
    assert after.never == {"MaxPool": rest}


@pytest.mark.parametrize(("seconds", "top"), [(0.02, 0), (1, 1), (59.9, 7), (600, 123_456), (86_400, 1 << 62)])
def test_plots_stay_in_their_frame_and_fill_it(seconds, top):
    for plot in plots.plots([Moment(seconds / 2, top // 2, 0, 0), Moment(seconds, top, top, top)]):
        x, y = map(float, re.findall(r"[\d.]+", plot.line)[-2:])
        assert x == plots.RIGHT
        assert plots.TOP <= y <= (plots.HEIGHT / 2 if top else plots.BOTTOM)
        assert all(2 <= len({tick.label for tick in axis}) == len(axis) <= 6 for axis in (plot.x_ticks, plot.y_ticks))
