"""`onnxfuzz report` and its page. The findings here are invented, except in the tests that run a campaign."""

import codecs
import html
import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from conftest import OLD_RELEASE
from report_folders import record, summary_of, write_campaign, write_findings

from onnxfuzz.oracle.verdict import FATAL
from onnxfuzz.report import plots
from onnxfuzz.report.conformance import NOT_ALLOWED, NOT_TRIED, Place, matrix, rule_coverage
from onnxfuzz.report.html import write_report
from onnxfuzz.report.stored import Moment, Row, StoredCampaign
from onnxfuzz.store.baseline import Baseline, Entry

OUT = "my résultats"


def page_of(folder):
    return write_report(folder).read_text("utf-8")


def listed(page):
    return re.findall(r' id="finding-([^"]+)"', page)


def replay_commands(page):
    return [shlex.split(html.unescape(each)) for each in re.findall(r"<code>(onnxfuzz replay .*?)</code>", page)]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A campaign on an old release, with the folder that it ran in, what it printed, and its result."""
    folder = tmp_path_factory.mktemp("real")
    options = "--ops MaxpoolWithMask,Gather,Split --cases 700 --seed 1 --jobs 1 --no-guidance"
    command = [sys.executable, "-m", "onnxfuzz", "run", *options.split(), "--runtime", OLD_RELEASE]
    ran = subprocess.run([*command, "--out", OUT, "--json", "result.json"], cwd=folder, capture_output=True, text=True)
    return folder, ran.stdout, json.loads((folder / "result.json").read_text())


def test_a_real_campaign_is_reported_and_the_command_on_the_page_reproduces(cli, real):
    folder, _, result = real
    assert cli("report", OUT, "--junit", "junit.xml", cwd=folder).returncode == 0
    page = (folder / OUT / "report.html").read_text("utf-8")
    assert listed(page) == [each["id"] for each in result["findings"]] != []
    assert re.findall(r' id="defect-([^"]+)"', page) == [each["id"] for each in result["defects"]]
    assert f'failures="{len(result["defects"])}"' in (folder / "junit.xml").read_text()
    assert "Cases judged over time" in page and "not allowed by the schema</li>" in page
    replayed = cli(*replay_commands(page)[0][1:], json=True, cwd=folder).json["results"][0]
    assert replayed["verdict"] == result["findings"][0]["verdict"]


def test_no_finding_of_a_real_campaign_is_on_a_green_cell(real):
    stored = StoredCampaign.read(real[0] / OUT)
    columns, operators = matrix(stored.summary.rows, stored.findings, stored.summary.allowed)
    tones = {
        (operator.name, opset, column): cell.tone
        for operator in operators
        for opset, row in operator.by_opset.items()
        for column, cell in zip(columns, row)
    }
    assert {tones[Place.of(each.case)] for each in stored.findings} == {"fatal", "finding"}


def test_a_finding_turns_the_cell_that_shrinking_moved_it_to(tmp_path):
    rows = [["Relu", 14, "tensor(float)", "match", None, 9], ["Relu", 6, "tensor(double)", "wrong-result", None, 1]]
    page = page_of(write_campaign(tmp_path, [record("moved")], rows=rows))
    assert '<td class="cell finding" title="1 finding; cases: 9 match"><a href="#finding-moved"' in page
    assert '<td class="cell match"' not in page


def test_a_real_campaign_ends_in_one_screen_whose_next_command_shows_the_worst(cli, real):
    folder, printed, result = real
    lines, defects = printed.splitlines(), result["defects"]
    assert len(defects) > 10 and len(lines) <= 22
    assert [line.split()[0] for line in lines[1:11]] == [each["id"] for each in defects[:10]]
    shown = cli(*shlex.split(lines[-1])[2:], cwd=folder).stdout
    title, expected, happened, *_ = shown.splitlines()
    assert (title, expected.split()[0], happened.split()[0]) == (defects[0]["title"], "expected", "happened")
    assert "onnxfuzz export" in shown
    listed = cli("show", "--out", OUT, cwd=folder, json=True)
    assert len(listed.stdout.splitlines()) == len(listed.json["defects"]) == len(defects)
    assert {each["defect"] for each in listed.json["findings"]} == {each["id"] for each in listed.json["defects"]}


def test_show_takes_any_id_or_its_beginning(cli, tmp_path):
    frames = [{"function": "Sure", "file": "a.cc", "line": 7}, {"file": "b.cc", "guess": True}]
    known = {"history": {"introduced_in": "1.21.0", "fixed_in": "1.25.0"}, "report": "https://example.com/1"}
    records = [record("one", "crash", rule="r", frames=frames, **known), record("other", "hang", rule="r")]
    write_campaign(tmp_path / "onnxfuzz-out", [*records, record("opposite", operator="Neg")])
    shown = cli("show", "RELU").stdout
    assert all(each in shown for each in ("Sure a.cc:7 [", "b.cc (a guess)", "began in 1.21.0, fixed in 1.25.0"))
    assert "https://example.com/1" in shown and "got of one" in shown and "other: Relu, hang" in shown
    assert "got of other" in cli("show", "ot").stdout
    for name, cause in {"o": "fits 2 defects", "nothing": "has no defect or finding"}.items():
        refused = cli("show", name)
        assert refused.returncode == 2 and cause in refused.stderr


def test_every_public_output_withholds_the_same(cli, tmp_path):
    options = ["--ops", "MaxpoolWithMask", "--runtime", OLD_RELEASE, "--cases", 100, "--seed", 987654, "--jobs", 1]
    ran = cli("run", *options, "--no-guidance", "--quiet", "--junit", "junit.xml", "--markdown", "job.md", json=True)
    assert cli("report", "--html", "page.html").returncode == 0
    crashes = [each for each in ran.json["findings"] if each["verdict"] in FATAL and each["rule"]]
    secrets = {"987654", *(each[key] for each in crashes for key in ("rule", "premise", "happened"))}
    mild = next(each for each in ran.json["defects"] if each["impact"] == "wrong-result")
    whole = html.unescape((tmp_path / "onnxfuzz-out/report.html").read_text("utf-8"))
    assert crashes and all(secret in whole for secret in secrets)
    files = [html.unescape((tmp_path / name).read_text("utf-8")) for name in ("junit.xml", "job.md", "page.html")]
    for text in (ran.stdout + ran.stderr, *files):
        assert not [secret for secret in secrets if secret in text]
        assert crashes[0]["defect"] in text and mild["title"] in text


def test_a_page_of_the_users_own_is_kept(cli, tmp_path):
    (write_campaign(tmp_path, [record("a", "crash")]) / "report.html").write_text("mine")
    assert [cli("report", ".").returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "report.html").read_text() == "mine"
    assert (tmp_path / "onnxfuzz-report.html").stat().st_mode & 0o777 == 0o600
    assert "/onnxfuzz-report.html" in (tmp_path / ".gitignore").read_text().splitlines()


@pytest.mark.parametrize("changes", [{"reasons": ["No case was judged."]}, {"interrupted": True}, {"cases": 0}])
def test_a_campaign_that_fell_short_is_not_called_clean(tmp_path, changes):
    page = page_of(write_campaign(tmp_path, [], **changes))
    assert '<span class="finding">Inconclusive' in page and "No defects" not in page


def test_new_defects_come_first_and_the_worst_first_among_them(tmp_path):
    records = [record("a", "wrong-error"), record("b", "crash", "Abs", accepted=True), record("c", "hang")]
    write_findings(write_campaign(tmp_path, records), [record("d", "out-of-bounds")])
    page = page_of(tmp_path)
    assert listed(page) == ["c", "a", "b", "d"]
    regressed = write_campaign(tmp_path / "other", [records[0] | {"regressed": True}, records[2]])
    assert listed(page_of(regressed)) == ["a", "c"]
    assert "2 new defects" in page and "also holds 1 defect that" in page and "Keep this page private" in page


def test_a_thousand_findings_need_no_summary(tmp_path):
    # One defect for all, so that a list of related findings in each would make the page quadratic.
    write_findings(tmp_path, [record(f"f{index}", signature="Relu: wrong-result: values") for index in range(1000)])
    page = page_of(tmp_path)
    assert len(listed(page)) == 1000
    assert len(page) < 1000 * 2500
    assert "no readable campaign.json" in page


def test_a_baseline_can_be_applied_afterwards(cli, tmp_path):
    old, new = record("old"), record("new", operator="Neg")
    write_campaign(tmp_path / "onnxfuzz-out", [old, new])
    Baseline([Entry(old["signature"], "known"), Entry("Abs: hang: valid", "since fixed")]).write(tmp_path / "base.json")
    assert cli("report", "--baseline", "base.json", "--markdown", "summary.md").returncode == 0
    for text in ((tmp_path / name).read_text("utf-8") for name in ("onnxfuzz-out/report.html", "summary.md")):
        assert "1 new defect" in text and "since fixed" in text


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
    assert "No defects" in (folder / "report.html").read_text("utf-8")
    assert "no defects" in (tmp_path / "summary.md").read_text("utf-8")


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
    columns, [add] = matrix(rows, [], {"Add": {"7": ["tensor(float)"]}})
    assert columns == ["float", "int8", "sequence"]
    assert (add.cases, add.fails) == (1015, True)
    assert add.by_opset == {
        7: [NOT_TRIED, NOT_ALLOWED, ("unsupported", "cases: 3 unsupported", "")],
        14: [("fatal", "cases: 1 crash, 1,000 match", ""), ("match", "cases: 2 match, 9 rejected", ""), NOT_TRIED],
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
