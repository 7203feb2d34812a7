"""The result of `run` or `replay` as JUnit XML."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.report.published import WITHHELD, Publication, PublicDefect
from onnxfuzz.report.terminal import counted
from onnxfuzz.report.text import plural, printable


def junit_xml(summary: dict[str, Any]) -> str:
    """A test for each defect, and one for each operator or replayed file that has none."""
    result = Publication.of(summary)
    suite = Element("testsuite", name=f"onnxfuzz {result.command}")
    properties = SubElement(suite, "properties")
    facts = {"runtime": result.runtime, "seed": result.seed, "interrupted": result.interrupted}
    for name, value in (facts | ({"cpus": ",".join(result.cpus)} if result.cpus else {})).items():
        if value is not None:
            add(properties, "property", name=name, value=str(value))
    for defect in result.defects:
        _add_defect(suite, defect)
    for line in result.lost:
        add(add_test(suite, "regressions", line), "failure", type="regressed", message=line)
    if result.status and not result.errors and (result.reasons or not (result.new or result.lost)):
        message = " ".join(result.reasons) or f"The exit status is {result.status}."
        add(add_test(suite, "status", "the work was done"), "error", message=message)
    for path, message in result.errors:
        add(add_test(suite, "files", path), "error", message=message)
    for name, verdicts in result.clean.items():
        test = add_test(suite, "operators" if result.command == "run" else "files", name)
        if set(verdicts) <= {Verdict.UNSUPPORTED}:
            add(test, "skipped", message="The runtime does not support it.")
        elif any(verdict in FINDINGS for verdict in verdicts):
            add(test, "skipped", message="Its failures did not repeat, or count under another operator.")
        elif result.status == 2 and not result.errors:
            add(test, "skipped", message="Too little was judged to say.")
        add(test, "system-out", counted(verdicts))
    for operator, gap, cases in result.gaps:
        add(add_test(suite, f"gaps.{operator}", gap), "skipped", message=f"It refused {plural(cases, 'valid case')}.")
    for signature, reason in result.not_seen:
        add(add_test(suite, "baseline", signature), "skipped", message=f"In the baseline, but not seen: {reason}")
    faults = [f"A fault of onnxfuzz left cases unchecked: {where}" for where in result.faults]
    if faults or result.checks_off:
        add(suite, "system-err", *faults, *result.checks_off)
    return document(suite, result.seconds or 0)


def _add_defect(suite: Element, defect: PublicDefect) -> None:
    test = add_test(suite, f"defects.{'+'.join(sorted(defect.operators))}", defect.id)
    facts = {
        "impact": defect.impact,
        "expected": defect.expected,
        "happened": defect.happened,
        "releases": defect.releases,
        "report": defect.report,
        "findings": ", ".join(defect.names),
    }
    lines = [WITHHELD] * defect.withheld + [f"{label:9} {text}" for label, text in facts.items() if text]
    if defect.accepted:
        add(test, "skipped", *lines, message=f"Accepted: {defect.title}")
    else:
        add(test, "failure", *lines, type=defect.verdict, message="Regression: " * defect.regressed + defect.title)


def add_test(suite: Element, group: str, name: str) -> Element:
    return add(suite, "testcase", classname=f"onnxfuzz.{group}", name=name, time="0")


def add(parent: Element, tag: str, *lines: str, **attributes: str) -> Element:
    """ElementTree escapes markup, but passes on characters that XML forbids."""
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = "\n".join(map(printable, lines))
    return element


def document(suite: Element, seconds: float) -> str:
    tags = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    totals = {name: str(len(suite.findall(path))) for name, path in tags.items()} | {"time": f"{seconds:.3f}"}
    suite.attrib |= totals | {"skipped": str(len(suite.findall("testcase/skipped")))}
    root = Element("testsuites", {"name": "onnxfuzz", **totals})
    root.append(suite)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'
