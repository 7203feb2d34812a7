"""Every file of `corpus/` shows no new defect on the installed runtime, and on its own release what it records."""

from pathlib import Path

import pytest
from conftest import OLD_RELEASE

from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.replay import case_paths
from onnxfuzz.testing import corpus_tests

CORPUS = Path(__file__).parents[1] / "corpus"

test_installed_runtime_has_no_new_finding = corpus_tests(
    CORPUS, baseline=Path(__file__).with_name("corpus_baseline.json")
)


@pytest.mark.parametrize("path", case_paths([CORPUS]), ids=lambda path: path.relative_to(CORPUS).as_posix())
def test_its_release_gives_the_recorded_verdict(harness_of, path):
    case, recorded, _ = read_case(path)
    trial = harness_of(recorded.get("runtime", OLD_RELEASE)).examine(case)
    if recorded:
        assert (trial.verdict, trial.judgement.rule) == (recorded["verdict"], recorded["rule"])
    else:
        assert trial.verdict in ("match", "rejected", "unsupported")
