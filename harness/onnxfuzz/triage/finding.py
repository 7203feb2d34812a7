"""A finding: a confirmed, shrunk case, and what is wrong with it."""

import hashlib
import re
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from hypothesis_onnx.case import Case
from onnxfuzz.native.frame import Frame
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.targets.cpus import NATIVE, is_emulated
from onnxfuzz.triage.symptom import Symptom, telling_traits
from onnxfuzz.triage.traits import features

_MOST_FRAMES = 16


@dataclass(kw_only=True)
class Finding:
    id: str
    signature: str
    ops: list[str]
    verdict: Verdict
    rule: str | None = None
    cause: str = ""  # the end of the signature, less the pass at fault
    blamed: str = ""  # the optimiser pass at fault
    kind: str = ""  # of the expectation
    premise: str = ""  # the sentence of the broken rule, or the point that the spec leaves open
    features: list[str] = field(default_factory=list)  # the optional parts, types and values that the failure needs
    expected: str = ""
    happened: str = ""
    lenient: bool = False  # the breach of the rule is harmless
    doubtful: bool = False  # the spec does not settle the point
    runtime: str = ""
    provider: str = ""
    only_on: list[str] = field(default_factory=list)  # the processors that show it, unless all do
    released: bool = True  # the runtime is the wheel that its version names, so it can be asked again
    regressed: bool = False  # the runtime that the campaign compared with is free of it
    at_load: bool = False
    access: str | None = None  # read or write, for a stray access
    site: int | None = None  # of a fault, as an offset in this build's library
    frames: list[Frame] = field(default_factory=list)  # innermost first
    within_padding: bool = False  # an over-read that the alignment padding of the runtime's own buffers would hide
    log: str = ""  # a sanitizer's report, or whatever else the process printed as it died
    report: str | None = None  # the address of a public report
    history: dict[str, Any] | None = None  # what `bisect` found
    case: Case
    symptom: Symptom | None = None  # of the shrunk case; no file holds it

    @classmethod
    def of(cls, trial: Trial, runtime: Runtime, *, within_padding: bool = False) -> "Finding":
        trial = trial.culprit or trial
        judgement, outcome, expectation = trial.judgement, trial.outcome, trial.expectation
        ending = outcome.death or outcome.refusal
        finding = cls(
            id="",
            signature=trial.signature,
            ops=trial.case.operators,
            verdict=trial.verdict,
            rule=judgement.rule,
            cause=trial.cause,
            blamed=judgement.blamed,
            kind=expectation.kind,
            premise=expectation.rules[0].source if expectation.rules else expectation.reason,
            features=features(trial.case, telling_traits(trial.case, trial.verdict, trial.cause), runtime.catalogue),
            expected=trial.expected,
            happened=trial.happened,
            lenient=judgement.lenient,
            doubtful=judgement.doubtful,
            runtime=runtime.version,
            provider=runtime.provider_spec,
            released=runtime.is_release,
            at_load=bool(ending and not ending.at_run),
            access=outcome.access,
            site=trial.site,
            frames=[] if trial.timed_out else runtime.frames(outcome.stack[:_MOST_FRAMES]),
            within_padding=within_padding,
            log=outcome.death.log if outcome.death else "",
            case=trial.case,
            symptom=Symptom.of(trial),
        )
        # Operators' names come from strangers' models too, and this one becomes a file's name.
        name = re.sub(r"\W", "", trial.case.nodes[-1].op_type, flags=re.ASCII)[:40]
        finding.id = f"{name}-{trial.verdict}-{digest(*finding._particulars)}"
        if trial.case.settings.cpu != NATIVE:
            finding.tell_apart(trial.case.settings.cpu)
        return finding

    @property
    def _particulars(self) -> tuple[object, ...]:
        place = self.frames[0].start if self.frames else self.site
        flags = (self.lenient, self.doubtful, self.access)
        return self.signature, self.premise, place, sorted(self.traits), flags, self.runtime, self.provider

    def tell_apart(self, mark: object) -> None:
        """Give it an id of its own, among findings that are otherwise alike."""
        self.id = f"{self.id.rpartition('-')[0]}-{digest(self.id, mark)}"

    @property
    def record(self) -> dict[str, Any]:
        """Everything but the case, as JSON holds it."""
        facts = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in ("case", "symptom")}
        cpu = self.case.settings.cpu
        return facts | {"cpu": cpu, "emulated": is_emulated(cpu), "frames": [frame._asdict() for frame in self.frames]}

    @cached_property
    def traits(self) -> frozenset[str]:
        """Those without which a failure has another cause."""
        return telling_traits(self.case, self.verdict, self.cause)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:8]
