"""A plain libFuzzer target: `onnxfuzz-atheris [--ops A,B] [--runtime V] [libFuzzer's flags and corpus folders]`.

A confirmed finding is shrunk and stored, and then ends the run as a crash does.
"""

import argparse
import sys
from pathlib import Path
from random import Random

from hypothesis_onnx.schemas.catalogue import CPU, UnknownOperatorError
from onnxfuzz.campaign.job import Job, SliceBench
from onnxfuzz.campaign.plan import Plan, Slice
from onnxfuzz.cli import common
from onnxfuzz.engines.families import Scope
from onnxfuzz.engines.libfuzzer import LONGEST_INPUT, Target, require_atheris
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.report.terminal import show_finding
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.triage.ledger import Ledger

_FRESH_SHARE = 0.3


class FindingError(Exception):
    """Makes libFuzzer save the input and stop."""


class PlainTarget:
    def __init__(self, plan: Plan, folder: CampaignFolder, baseline: Baseline, keep_going: bool) -> None:
        self._baseline = baseline
        self._plan, self._folder, self._keep_going = plan, folder, keep_going
        self._job, self._target, self._ledger = Job(plan), Target(plan.targets), Ledger()

    def mutate(self, data: bytes, longest: int, seed: int) -> bytes:
        rng = Random(seed)
        return self._target.mutate(data, rng.choice(self._plan.targets), rng, _FRESH_SHARE)[:longest]

    def test_one_input(self, data: bytes) -> None:
        name = self._target.name_in(data)
        self._job.knowledge.update(self._ledger.about(name))
        bench = SliceBench(self._job, Slice(0, "", name, 0, None, self._ledger.about(name)))
        if self._target.run(bench, data):
            self._target.reward()
        for _, suspect in bench.result().suspects:
            if self._ledger.explains(suspect.symptom):
                continue
            finding, _ = self._job.triage(suspect, self._ledger.effort_for(suspect.symptom))
            if (
                self._ledger.record(suspect.symptom, finding)
                and finding
                and not self._baseline.accepts(finding.signature)
            ):
                self._folder.store_finding(finding)
                show_finding(common.console, finding, self._folder.path_of(finding), self._plan.runtime)
                if not self._keep_going:
                    raise FindingError(finding.signature)


def main() -> None:
    parser = argparse.ArgumentParser("onnxfuzz-atheris", description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--help", action="help", help="libFuzzer's own flags are listed by -help=1")
    parser.add_argument("--ops", action="append", metavar="A,B", help="default: all")
    parser.add_argument("--graphs", action="store_true")
    parser.add_argument("--runtime", metavar="VERSION|PYTHON")
    parser.add_argument("--provider", default=CPU, metavar="NAME")
    parser.add_argument("--out", type=Path, default=common.DEFAULT_OUT, metavar="DIR", help="where findings go")
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="accepted findings")
    parser.add_argument("--declare", action="append", default=[], metavar="FILE|MODULE")
    parser.add_argument("--keep-going", action="store_true", help="store findings and go on")
    options, flags = parser.parse_known_args()
    try:
        require_atheris()
        baseline = Baseline.read(options.baseline) if options.baseline else Baseline()
        runtime = common.runtime_from(options.runtime, options.provider, options.declare)
        scope = Scope(tuple(runtime.catalogue.select(common.operator_names(options.ops))), options.graphs)
        folder = CampaignFolder(options.out)
        folder.prepare()
        runtime.blocks_file(common.notify)
        target = PlainTarget(Plan(runtime, scope, seed=0), folder, baseline, options.keep_going)
    except (OnnxfuzzError, UnknownOperatorError) as error:
        common.complain(str(error))
        sys.exit(2)
    import atheris

    arguments = [sys.argv[0], f"-max_len={LONGEST_INPUT}", "-len_control=0", *flags]
    atheris.Setup(arguments, target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
