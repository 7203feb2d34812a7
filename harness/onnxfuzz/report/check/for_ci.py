"""The answer as JUnit XML and as a Markdown job summary. Both are often public, so they hold no value of the model."""

from xml.etree.ElementTree import Element

from onnxfuzz.models.check.answer import FAILED, INCONCLUSIVE, Summary
from onnxfuzz.report.check.parts import Table, coverage, departure_facts, departures_of, drift_table, machine_table
from onnxfuzz.report.check.text import drift_lines, screen
from onnxfuzz.report.junit import add, add_test, document
from onnxfuzz.report.markdown import literal, table

_OUTPUTS = 20


def junit_xml(summary: Summary) -> str:
    """A test for each processor of the tested release."""
    suite = Element("testsuite", name="onnxfuzz check")
    tested = [each for each in summary["machines"] if each["tested"]]
    for machine in tested:
        test = add_test(suite, "check", f"{summary['model']} on {machine['title']}")
        facts = [departure_facts(machine, each, public=True) for each in machine["departures"]]
        lines = [f"{label:9} {line}" for each in facts for label, texts in each.items() for line in texts]
        if tag := {FAILED: "failure", INCONCLUSIVE: "error"}.get(machine["answer"]):
            add(test, tag, *lines, message=machine["reason"])
        add(test, "system-out", *drift_lines(f"Drift from {machine['compared_with']}:", machine["outputs"]))
    if not tested:
        add(add_test(suite, "check", summary["model"]), "error", message=summary["reason"])
    add(suite, "system-out", *screen(summary, public=True))
    return document(suite, summary["seconds"])


def job_summary(summary: Summary) -> str:
    sentences = (literal(each.rstrip(".") + ".") for each in summary["reason"].split(". "))
    blocks = [f"## onnxfuzz check: {summary['answer']}", literal(summary["model"]), " ".join(sentences)]
    if rows := machine_table(summary):
        blocks.append(_with_headings([["release", *rows[0][1:]], *rows[1:]]))
    if summary["outputs"]:
        blocks += [
            f"Drift from {literal(summary['compared_with'])}:",
            _with_headings(drift_table(summary["outputs"], _OUTPUTS)),
        ]
    for machine, departure in departures_of(summary):
        facts = departure_facts(machine, departure, public=True)
        blocks.append(table(["departure", ""], [(label, tuple(lines)) for label, lines in facts.items()]))
    blocks += [table([label], [(line,) for line in lines]) for label, lines in coverage(summary).items() if lines]
    return "\n\n".join(blocks) + "\n"


def _with_headings(rows: Table) -> str:
    return table(rows[0], list(map(tuple, rows[1:])))
