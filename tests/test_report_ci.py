"""JUnit XML and the job summary, read back with parsers of their formats."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from report_folders import CONTROLS, NASTY, SPELLED, record, summary_of

from onnxfuzz.report.junit import junit_xml
from onnxfuzz.report.markdown import job_summary

GONE = [{"signature": "Abs: hang: valid", "reason": "since fixed", "ops": ["Abs"], "verdict": "hang"}]


def suite_of(summary):
    return ElementTree.fromstring(junit_xml(summary).encode())[0]


def outcomes(suite):
    return {test.get("name"): test[0].tag for test in suite.iter("testcase")}


def replayed(records, **changes):
    results = [each | {"path": each["id"]} for each in records]
    return {"status": 1, "runtime": "1.24.4", "results": results, "errors": [], **changes}


def markdown_parts(summary):
    """The code spans, and every other piece of markup or text."""
    blocks = MarkdownIt("commonmark").enable("table").parse(job_summary(summary))
    tokens = [token for block in blocks for token in block.children or [block]]
    spans = [token.content for token in tokens if token.type == "code_inline"]
    return spans, [(token.type, token.content) for token in tokens if token.type != "code_inline"]


def test_only_new_defects_fail():
    records = [record("a", defect="new"), record("b", defect="new"), record("old", defect="old", accepted=True)]
    summary = summary_of(records, not_seen=GONE)
    suite = suite_of(summary)
    assert outcomes(suite) == {"new": "failure", "old": "skipped", "Abs": "system-out", "Abs: hang: valid": "skipped"}
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "2"]
    shown, folded = job_summary(summary).split("<details>", 1)
    assert "❌ onnxfuzz run: 1 new defect\n" in shown and "got of a" in shown and "seed 987654" in shown
    assert "got of old" in folded and "since fixed" in folded
    assert "✅ onnxfuzz run: no new defects" in job_summary(summary_of([record("old", accepted=True)]))


@pytest.mark.parametrize(
    ("changes", "headline", "outcome"),
    [
        ({"status": 2, "reasons": ["The campaign was interrupted."]}, "inconclusive", "error"),
        ({"status": 2}, "inconclusive", "error"),
        ({"status": 1, "changes": [{"kind": "regressed", "summary": "gone", "path": "p"}]}, "1 regression", "failure"),
    ],
)
def test_nothing_looks_passed_unless_the_status_is_0(changes, headline, outcome):
    summary = summary_of([], **changes)
    assert job_summary(summary).startswith(f"## ❌ onnxfuzz run: {headline}\n")
    assert outcome in outcomes(suite_of(summary)).values()
    assert ("system-out" in outcomes(suite_of(summary)).values()) == (changes["status"] == 1)


def test_gaps_are_listed_and_do_not_fail():
    summary = summary_of([], gaps=[{"operator": "RNN", "gap": "no batchwise layout", "cases": 3}])
    assert outcomes(suite_of(summary))["no batchwise layout"] == "skipped"
    assert "✅" in job_summary(summary) and "| `RNN` | `no batchwise layout` | `3` |" in job_summary(summary)


def test_a_real_replay_has_a_test_for_each_file(cli, tmp_path):
    model = '<ir_version: 10, opset_import: ["": 14]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    (tmp_path / "relu.onnxtxt").write_text(model)
    (tmp_path / "cut.json").write_text("{")
    result = cli("replay", "relu.onnxtxt", "cut.json", json=True).json
    assert outcomes(suite_of(result)) == {"relu.onnxtxt": "system-out", "cut.json": "error"}
    assert "❌ onnxfuzz replay: inconclusive, 1 unreadable file" in job_summary(result)


@pytest.mark.parametrize("render", [junit_xml, job_summary])
@pytest.mark.parametrize("result_of", [summary_of, replayed])
@pytest.mark.parametrize("verdict", ["crash", "out-of-bounds"])
@pytest.mark.parametrize("accepted", [False, True])
@pytest.mark.parametrize("rule", ["secret", None])
def test_nothing_published_tells_how_to_cause_a_memory_fault(render, result_of, verdict, accepted, rule):
    secrets = dict.fromkeys(("expected", "happened", "log", "title", "impact"), "secret") | {
        "accepted": accepted,
        "rule": rule,
    }
    records = [
        record(name, each, "Pad", signature=f"Pad: {each}: secret", **secrets)
        for name, each in (("fatal", verdict), ("same-rule", "accepted-invalid"))
    ]
    text = render(result_of([*records, record("mild", operator="Pad")]))
    assert "secret" not in text and "987654" not in text
    assert all(word in text for word in (verdict, "fatal", "same-rule", "withheld", "got of mild"))


def summary_with(text):
    finding = record(
        text, operator=text, signature=text, expected=text, happened=text, defect=text, title=text, report=text
    )
    return summary_of(
        [finding, finding | {"accepted": True, "defect": f"other {text}"}],
        runtime=text,
        operators={f"other {text}": {"match": 1}},
        faults={text: ""},
        errors=[{"path": text, "error": text}],
        not_seen=[{"signature": text, "reason": text, "verdict": "hang"}],
        reasons=[text],
        gaps=[{"operator": text, "gap": text, "cases": 1}],
    )


def test_names_and_messages_stay_text_in_xml():
    def pieces(text):
        elements = suite_of(summary_with(text)).iter()
        return [piece for each in elements for piece in (each.tag, each.text or "", *each.attrib.values())]

    assert pieces(NASTY + CONTROLS + "\ud800") == [
        piece.replace("PLAIN", NASTY + SPELLED + r"\ud800") for piece in pieces("PLAIN")
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (NASTY + CONTROLS, NASTY + SPELLED),
        ("`", "`"),
        ("a\\", "a\\"),
        ("`" * 9 + "<b>", r"\x60" * 9 + "<b>"),
    ],
    ids=range(4),
)
def test_names_and_messages_stay_text_in_markdown(text, shown):
    plain_spans, plain_markup = markdown_parts(summary_with("PLAIN"))
    spans, markup = markdown_parts(summary_with(text))
    assert markup == plain_markup
    assert spans == [span.replace("PLAIN", shown) for span in plain_spans]


def test_a_cell_is_cut_without_opening_markup():
    spans, markup = markdown_parts(summary_with("x" * 199 + "``<b>"))
    assert markup == markdown_parts(summary_with("PLAIN"))[1] and "x" * 199 + "`…" in spans


def test_the_longest_summary_is_within_githubs_limit():
    summary = summary_with("😀" * 1000)
    for key in ("findings", "errors", "not_seen", "gaps", "reasons"):
        summary[key] *= 1000
    summary["findings"] = [each | {"defect": f"{each['defect']}{at}"} for at, each in enumerate(summary["findings"])]
    summary["faults"] = {"😀" * 1000 + str(index): "" for index in range(1000)}
    text = job_summary(summary)
    assert len(text.encode()) < 1 << 20
    assert text.count("And 950 more.") == 6
