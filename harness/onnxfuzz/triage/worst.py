"""The worst verdict of the ways in which one file is tried."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from hypothesis_onnx.case import Case, Node, operator_name
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.model_file import OPAQUE, file_of
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import VERDICTS, Verdict
from onnxfuzz.runtime.resolve import resolve_runtime


class UnknownOperatorInCaseError(OnnxfuzzError):
    pass


def worst_trial(harness: Harness, cases: Iterable[Case], *, check_names: bool = True) -> Trial:
    """The first case is the file as given. If that is refused, no other case can make the file a match."""
    trials = (_confirmed(harness, case) for case in cases)
    worst = first = next(trials)
    if check_names and first.outcome.refusal:
        _check_operators(harness, first.case)
    for trial in trials:
        if VERDICTS.index(trial.verdict) < VERDICTS.index(worst.verdict) or _needs_no_file(trial, worst):
            worst = trial
    return first if first.outcome.refusal and not worst.judgement.is_finding else worst


def _confirmed(harness: Harness, case: Case) -> Trial:
    """Cases share a process until one fails, which must then fail alone too."""
    trial = harness.examine(case, PATIENT, fresh=False)
    return harness.examine(case) if trial.judgement.is_finding and trial.verdict != Verdict.HANG else trial


def _needs_no_file(trial: Trial, worst: Trial) -> bool:
    """Nodes and values make the better finding, since they can be read and shrunk."""
    is_same = trial.judgement.is_finding and trial.verdict == worst.verdict
    return is_same and bool(file_of(worst.case)) and not file_of(trial.case)


def _check_operators(harness: Harness, case: Case) -> None:
    """An operator that only this runtime lacks is unsupported. One that nobody knows would pass for ever, unnoticed."""
    known = {*declarations(), OPAQUE}
    unknown = [node for node in _all_nodes(case.nodes) if node.operator not in known]
    unknown = [node for node in unknown if not harness.catalogue.schemas(node.operator)]
    if not unknown:
        return
    import onnx

    known.update(operator_name(each.domain, each.name) for each in onnx.defs.get_all_schemas())
    with suppress(OnnxfuzzError):
        installed = resolve_runtime().catalogue
        known.update(node.operator for node in unknown if installed.schemas(node.operator))
    domains = {name.rpartition("::")[0] for name in known}
    by_lower = {name.rpartition("::")[2].lower(): name for name in sorted(known, key=len, reverse=True)}
    for node in unknown:
        # A domain of the user's own is unsupported until its library is declared.
        if node.operator not in known and difflib.get_close_matches(node.domain, domains, 1, 0.85):
            near = difflib.get_close_matches(node.op_type.lower(), by_lower, 1)
            hint = f" Did you mean {by_lower[near[0]]}?" if near else ""
            raise UnknownOperatorInCaseError(f"There is no operator {node.operator[:100]}.{hint}")


def _all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from _all_nodes(graph.nodes)
