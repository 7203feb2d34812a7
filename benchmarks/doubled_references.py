"""Double the result of each reference in turn, and see whether tests/test_operators.py would fail.

Usage: python benchmarks/doubled_references.py [OPERATOR ...]

Numbers are doubled, booleans flipped and strings repeated. A check of several right results accepts twice what it did.
"""

import sys
from pathlib import Path

from hypothesis_onnx.declaration import declarations
from onnxfuzz.harness import Harness

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from conformance import KnownDefects, complaint
from planting import reference_times


def main(names):
    with Harness() as harness:
        known, unnoticed = KnownDefects(harness), []
        operators = harness.catalogue.select(names) or harness.catalogue.operators
        for operator in operators:
            declaration = declarations()[operator]
            right = declaration.reference
            if failure := complaint(harness, operator, known):
                sys.exit(f"The test of {operator} fails as it is: {failure}")
            declaration.reference = right and reference_times(right, 2)
            found = complaint(harness, operator, known)
            declaration.reference = right
            # An exception would fail the test too, but may be that of the doubling itself.
            if found is None or found.startswith("Traceback"):
                unnoticed.append(operator)
                print(f"{operator}: {found or 'unnoticed'}", flush=True)
    print(f"The test fails for {len(operators) - len(unnoticed)} of {len(operators)} doubled references.")


if __name__ == "__main__":
    main(sys.argv[1:])
