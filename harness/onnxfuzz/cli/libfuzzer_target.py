"""A plain libFuzzer target: `onnxfuzz-atheris [--ops A,B] [--runtime V] [libFuzzer's flags and corpus folders]`.

A confirmed finding is shrunk and stored, and then ends the run as a crash does.
"""

import argparse
import ctypes
import os
import sys
from pathlib import Path
from random import Random

from hypothesis_onnx.schemas.catalogue import CPU, UnknownOperatorError
from onnxfuzz.campaign.inline import InlineCampaign
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.cli import common
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.libfuzzer import LONGEST_INPUT, Target, require_atheris
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import GRAPHS, LARGE_CASES
from onnxfuzz.oracle.answers import SESSIONS
from onnxfuzz.report.terminal import show_finding
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.gate import Gate

_FRESH_SHARE = 0.3


class FindingError(Exception):
    """Makes libFuzzer save the input and stop."""


class PlainTarget:
    def __init__(self, plan: Plan, folder: CampaignFolder, gate: Gate, keep_going: bool) -> None:
        self._plan, self._folder, self._gate, self._keep_going = plan, folder, gate, keep_going
        self._campaign, self._target = InlineCampaign(plan, folder), Target(plan.targets)
        self._has_failed = False
        self._status: int | None = None

    def mutate(self, data: bytes, longest: int, seed: int) -> bytes:
        rng, shares = Random(seed), self._plan.shares
        (target,) = rng.choices(list(shares), list(shares.values()))
        return self._target.mutate(data, target, rng, _FRESH_SHARE)[:longest]

    def test_one_input(self, data: bytes) -> None:
        campaign, target = self._campaign, self._target.name_in(data)
        runner = campaign.job.runner(campaign.slice_of(target))
        if self._target.run(runner, data):
            self._target.reward()
        result = runner.result()
        for check, reason in result.checks_off.items() if self._status is None else ():
            common.notify(f"Running without {check.replace('_', ' ')}: {reason}.")
        for where in result.faults.keys() - campaign.faults.keys():
            common.complain(f"A fault of onnxfuzz left cases unjudged: {where}")
        for finding in campaign.absorb(target, result):
            if not self._gate.accepting(finding):
                self._has_failed = True
                show_finding(common.console, finding, self._folder.path_of(finding), self._plan.runtime)
                if not self._keep_going:
                    raise FindingError(finding.signature)
        self._end_with(1 if self._has_failed else 2 if campaign.faults or not campaign.accepted_any else 0)

    def _end_with(self, status: int) -> None:
        """libFuzzer ends by calling exit(0), and no Python runs after that. The last handler of C's is run first."""
        if status != self._status:
            libc, self._status = ctypes.CDLL(None), status
            libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def main() -> None:
    parser = argparse.ArgumentParser("onnxfuzz-atheris", description=__doc__, allow_abbrev=False, add_help=False)
    parser.add_argument("--help", action="help", help="libFuzzer's own flags are listed by -help=1")
    parser.add_argument("--ops", action="append", metavar="A,B", help="default: all")
    for family in (GRAPHS, LARGE_CASES, SESSIONS):
        parser.add_argument(f"--{family}", dest="families", action="append_const", const=family, default=[])
    parser.add_argument("--runtime", metavar="VERSION|PYTHON")
    parser.add_argument("--provider", default=CPU, metavar="NAME")
    parser.add_argument("--out", type=Path, default=common.DEFAULT_OUT, metavar="DIR", help="where findings go")
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="accepted findings")
    parser.add_argument("--declare", action="append", default=[], metavar="FILE|MODULE")
    parser.add_argument("--keep-going", action="store_true", help="store findings and go on")
    options, flags = parser.parse_known_args()
    # What libFuzzer writes, in its corpus too, can repeat a crash.
    os.umask(0o077)
    artifacts = options.out / "libfuzzer"
    try:
        require_atheris()
        baseline = Baseline.read(options.baseline) if options.baseline else Baseline()
        runtime = common.runtime_from(options.runtime, options.provider, options.declare)
        gate = Gate(baseline, runtime, notify=common.notify)
        scope = Scope(tuple(runtime.catalogue.select(common.operator_names(options.ops))), tuple(options.families))
        runtime.points_file(common.notify)
        plan = Plan(runtime, scope, seed=0, accepted_on=gate.other_release)
        target = PlainTarget(plan, CampaignFolder(options.out), gate, options.keep_going)
        artifacts.mkdir(exist_ok=True)
    except (OnnxfuzzError, UnknownOperatorError, OSError) as error:
        common.complain(str(error))
        sys.exit(2)
    import atheris

    own_flags = [f"-max_len={LONGEST_INPUT}", "-len_control=0", f"-artifact_prefix={artifacts}{os.sep}"]
    atheris.Setup([sys.argv[0], *own_flags, *flags], target.test_one_input, custom_mutator=target.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
