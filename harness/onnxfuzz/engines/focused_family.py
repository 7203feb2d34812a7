"""A family that draws around one operator at a time."""

from dataclasses import replace

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from onnxfuzz.engines.family import Drawn, Family


class FocusedFamily(Family):
    """The first choice of a tape picks the operator, so a tape's neighbours mostly stay with it."""

    def __init__(self, whole: Family, operators: tuple[str, ...]) -> None:
        super().__init__(whole.scope, whole.catalogue)
        self._whole = whole
        narrow = (type(whole)(replace(whole.scope, operators=(each,)), whole.catalogue) for each in operators)
        self._parts = [each for each in narrow if each.has_cases]
        if not whole.joins_chosen_operators:  # what reaches a pass or a loader may hold none of the operators
            self._parts += [whole] * (1 + len(self._parts) // 3)

    @property
    def has_cases(self) -> bool:
        return bool(self._parts)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        return choices.choice(self._parts).draw(choices, further)

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        return self._whole.near(case, choices)

    def could_give(self, case: Case) -> bool:
        return self._whole.could_give(case)
