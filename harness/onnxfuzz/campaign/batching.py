"""Order drawn cases so that as few sessions as possible are made."""

from collections.abc import Sequence
from typing import NamedTuple

from hypothesis_onnx.case import Settings
from onnxfuzz.engines.family import Drawn
from onnxfuzz.runtime.encoded import Encoded


class Waiting(NamedTuple):
    target: str
    tape: bytes
    drawn: Drawn
    encoded: Encoded
    fingerprint: int

    @classmethod
    def all_of(cls, target: str, tape: bytes, family: Sequence[Drawn]) -> list["Waiting"]:
        encodings = Encoded.all_of([drawn.case for drawn in family])
        return [cls(target, tape, drawn, encoded, encoded.fingerprint) for drawn, encoded in zip(family, encodings)]


class Batcher:
    def __init__(self) -> None:
        self._waiting: list[Waiting] = []
        self._seen: set[int] = set()

    def add(self, family: list[Waiting]) -> None:
        self._waiting += family

    def take(self, *, is_last: bool) -> list[Waiting]:
        """The waiting cases that are no repeats. Those with one model come together, to share a session.

        Those with a thread pool wait for the last batch: they need another heap, and often another executor.
        """
        by_session: dict[tuple[Settings, bytes | str], list[Waiting]] = {}
        arrived, self._waiting = self._waiting, []
        for waiting in arrived:
            settings = waiting.drawn.case.settings
            if settings.threads > 1 and not is_last:
                self._waiting.append(waiting)
            elif waiting.fingerprint not in self._seen:
                self._seen.add(waiting.fingerprint)
                by_session.setdefault((settings, waiting.encoded.model), []).append(waiting)
        sessions = sorted(by_session, key=lambda key: (key[0].threads, key[0].optimization))
        return [waiting for key in sessions for waiting in by_session[key]]
