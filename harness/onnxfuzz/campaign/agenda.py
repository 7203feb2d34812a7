"""The steps of triage that are ready to be taken, the worst failure first."""

import heapq
from itertools import count

from onnxfuzz.campaign.plan import Inquiry
from onnxfuzz.oracle.verdict import FATAL, VERDICTS
from onnxfuzz.triage.ledger import Step


class Agenda:
    def __init__(self) -> None:
        self._heap: list[tuple[bool, int, int, Inquiry]] = []
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def is_urgent(self) -> bool:
        """Whether the next step may find a vulnerability, or concerns what an earlier campaign stored."""
        inquiry = self._heap[0][-1]
        return bool(inquiry.source) or inquiry.suspect.symptom.verdict in FATAL

    def add(self, inquiry: Inquiry) -> None:
        is_explained = inquiry.step in (Step.CHECK, Step.SECOND_LOOK)
        rank = VERDICTS.index(inquiry.suspect.symptom.verdict)
        heapq.heappush(self._heap, (is_explained, rank, next(self._arrivals), inquiry))

    def take(self) -> Inquiry:
        return heapq.heappop(self._heap)[-1]
