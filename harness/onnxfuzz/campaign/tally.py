"""Count the cases of a campaign, each once."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from hypothesis_onnx.case import type_of
from onnxfuzz.campaign.plan import Counts, Row
from onnxfuzz.engines.family import Drawn
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict

# One bit per fingerprint. A collision makes a new case pass for a repeat, so counts err low: by 1% at 10 million.
_TABLE_BITS = 29


class SliceTally:
    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], int] = {}
        self._row_of_case: dict[int, int] = {}  # by fingerprint
        self._in_graphs: set[str] = set()
        self.has = self._row_of_case.__contains__

    def __len__(self) -> int:
        return len(self._row_of_case)

    def add(self, target: str, drawn: Drawn, fingerprint: int, trial: Trial, verdict: Verdict) -> None:
        case, node, accepted = trial.case, trial.case.nodes[0], trial.outcome.outputs is not None
        first = next(iter(case.values.values()), None)
        key = (
            node.operator if len(case.nodes) == 1 else target,
            case.opsets[node.domain],
            "" if first is None else type_of(first),
            drawn.kernel,
            drawn.meant_valid,
            accepted,
            verdict,
            trial.judgement.rule,
            trial.judgement.gap,
        )
        self._row_of_case[fingerprint] = self._rows.setdefault(key, len(self._rows))
        if len(case.nodes) > 1 and accepted:
            self._in_graphs.update(case.operators)

    def counts(self) -> Counts:
        places, fingerprints = list(self._row_of_case.values()), list(self._row_of_case)
        rows = list(map(Row._make, self._rows))
        return Counts(rows, np.array(places, np.int32), np.array(fingerprints, np.uint32), self._in_graphs)


class Tally:
    def __init__(self) -> None:
        self.rows: Counter[Row] = Counter()
        self.cases = 0
        self.in_graphs: set[str] = set()
        self._seen = np.zeros(1 << _TABLE_BITS - 3, np.uint8)

    def add(self, result: Counts, total: int | None) -> int:
        """Count a slice's new cases, up to `total` in all. Returns how many of its cases came before the limit."""
        slots = result.fingerprints >> (32 - _TABLE_BITS)
        places, bits = slots >> 3, (1 << (slots & 7)).astype(np.uint8)
        new = np.flatnonzero(self._seen[places] & bits == 0)
        np.bitwise_or.at(self._seen, places, bits)
        taken = len(slots)
        if total is not None and self.cases + len(new) > total:
            taken, new = int(new[total - self.cases]), new[: total - self.cases]
        for row, count in zip(result.rows, np.bincount(result.row_of_case[new]).tolist()):
            if count:
                self.rows[row] += count
        self.cases += len(new)
        self.in_graphs |= result.in_graphs
        return taken

    def confirm(self, operator: str, verdict: str) -> None:
        """A case that was counted as unchecked, for want of time or memory, has turned out to be a finding."""
        rows = [row for row, count in self.rows.items() if row.operator == operator and count]
        if not any(row.verdict == verdict for row in rows):
            for row in [row for row in rows if row.verdict == Verdict.UNCHECKED and not row.accepted][:1]:
                self.rows[row] -= 1
                self.rows[row._replace(verdict=verdict)] += 1

    @property
    def verdicts(self) -> Counter[str]:
        return sum(self.by_operator.values(), Counter())

    @property
    def by_operator(self) -> dict[str, Counter[str]]:
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row, count in self.rows.items():
            if count:
                counts[row.operator][row.verdict] += count
        return dict(sorted(counts.items()))

    @property
    def gaps(self) -> Counter[tuple[str, str]]:
        """How many valid cases each stated limit of the runtime kept from running, by operator and gap."""
        counts: Counter[tuple[str, str]] = Counter()
        for row, count in self.rows.items():
            if row.gap:
                counts[row.operator, row.gap] += count
        return counts

    @property
    def accepted_operators(self) -> set[str]:
        return {row.operator for row in self.rows if row.accepted}

    @property
    def kernels_run(self) -> set[tuple[str, int]]:
        return {(row.operator, row.kernel) for row in self.rows if row.accepted and row.kernel >= 0}

    def meant_valid(self, operator: str | None = None) -> tuple[int, int]:
        """How many cases were meant to be valid, and how many of those the runtime did not accept."""
        rows = [row for row in self.rows if row.meant_valid and operator in (None, row.operator)]
        return sum(self.rows[row] for row in rows), sum(self.rows[row] for row in rows if not row.accepted)
