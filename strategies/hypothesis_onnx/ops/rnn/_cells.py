"""One step of each recurrent network, in arithmetic that carries a bound on its own rounding error.

Errors feed back through the state, so no fixed tolerance suits both a damped and an amplifying network.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.call import Call
from hypothesis_onnx.dtypes import Array
from hypothesis_onnx.generation.values import TAME_LIMIT
from hypothesis_onnx.results import UnspecifiedError

_EPSILON = 2.0**-23
# Kernels approximate the transcendental functions by ratios of polynomials.
_APPROXIMATION = 8 * _EPSILON


@dataclass(slots=True)
class Bounded:
    """No element of `value` exceeds `size`, and float32 arithmetic moves none by more than `error`."""

    value: Any
    size: float
    error: float = 0.0

    def __add__(self, other: "Bounded") -> "Bounded":
        size = self.size + other.size
        return Bounded(self.value + other.value, size, self.error + other.error + _EPSILON * size)

    def __mul__(self, other: "Bounded") -> "Bounded":
        size = self.size * other.size
        error = self.error * (other.size + other.error) + other.error * self.size + _EPSILON * size
        return Bounded(self.value * other.value, size, error)

    def __matmul__(self, matrix: "Matrix") -> "Bounded":
        rounding = (len(matrix.value) + 2) * _EPSILON * (self.size + self.error)
        error = (self.error + rounding + (self._quantisation_error() if matrix.quantised else 0)) * matrix.gain
        return Bounded(self.value @ matrix.value, self.size * matrix.gain, error)

    def _quantisation_error(self) -> float:
        """Of rounding to 256 levels that span 0 and the values, whichever rows share those levels."""
        low, high = self.value.min(initial=0), self.value.max(initial=0)
        # Values that are 0 or one other number lie on the first and the last level.
        if not self.error and ((self.value == 0) | (self.value == low + high)).all():
            return 2 * _EPSILON * self.size
        return float(high - low + 2 * self.error) * (0.5 / 255 + _EPSILON)

    def __getitem__(self, index: Any) -> "Bounded":
        return Bounded(self.value[index], self.size, self.error)

    def complement(self) -> "Bounded":
        return measured(1 - self.value, self.error + _EPSILON * (1 + self.size))

    def split(self, count: int) -> list["Bounded"]:
        width = self.value.shape[-1] // count
        return [self[..., start * width : (start + 1) * width] for start in range(count)]


class Matrix(NamedTuple):
    value: Array  # [inputs, outputs]
    gain: float  # the largest sum of magnitudes in a column
    quantised: bool  # whether what it multiplies is rounded to 8 bits first


def measured(value: Array, error: float = 0.0) -> Bounded:
    return Bounded(value, float(np.fmax.reduce(np.abs(value), axis=None, initial=0)), error)


def matrix(value: Array, *, quantised: bool = False) -> Matrix:
    return Matrix(value, float(np.abs(value).sum(0).max()), quantised)


class Function(NamedTuple):
    apply: Callable[[Array, float, float], Any]
    slope: Callable[[float, float], float]
    defaults: tuple[float | None, ...] = ()  # one for each of alpha and beta that it takes
    within_one: bool = False


FUNCTIONS = {
    "Sigmoid": Function(lambda x, _a, _b: 1 / (1 + np.exp(-x)), lambda _a, _b: 0.25, within_one=True),
    "Tanh": Function(lambda x, _a, _b: np.tanh(x), lambda _a, _b: 1, within_one=True),
    "Relu": Function(lambda x, _a, _b: np.maximum(x, 0), lambda _a, _b: 1),
    "Affine": Function(lambda x, a, b: a * x + b, lambda a, _b: abs(a), (None, None)),
    "LeakyRelu": Function(lambda x, a, _b: np.where(x >= 0, x, a * x), lambda a, _b: max(abs(a), 1), (0.01,)),
    "ThresholdedRelu": Function(lambda x, a, _b: np.where(x >= a, x, 0), lambda _a, _b: 1, (1.0,)),
    "ScaledTanh": Function(lambda x, a, b: a * np.tanh(b * x), lambda a, b: abs(a * b), (None, None)),
    "HardSigmoid": Function(lambda x, a, b: np.clip(a * x + b, 0, 1), lambda a, _b: abs(a), (0.2, 0.5), True),
    "Elu": Function(lambda x, a, _b: np.where(x >= 0, x, a * np.expm1(x)), lambda a, _b: max(abs(a), 1), (1.0,)),
    "Softsign": Function(lambda x, _a, _b: x / (1 + np.abs(x)), lambda _a, _b: 1, within_one=True),
    "Softplus": Function(lambda x, _a, _b: np.logaddexp(0, x), lambda _a, _b: 1),
}


class Activation(NamedTuple):
    name: str
    clip: float | None = None
    alpha: float = 0.0
    beta: float = 0.0

    def __call__(self, term: Bounded) -> Bounded:
        function, alpha, beta = FUNCTIONS[self.name], self.alpha, self.beta
        argument = term.value if self.clip is None else np.clip(term.value, -self.clip, self.clip)
        if self.name == "ThresholdedRelu" and (np.abs(argument - alpha) <= term.error).any():
            raise UnspecifiedError("rounding decides on which side of a threshold a value lies")
        value = function.apply(argument, alpha, beta)
        result = Bounded(value, 1.0) if function.within_one else measured(value)
        own_error = _APPROXIMATION * (1 + result.size + abs(alpha) + abs(beta))
        result.error = function.slope(alpha, beta) * term.error + own_error
        return result


def activations(call: Call, names: list[str]) -> Iterator[Activation]:
    """The functions consume activation_alpha and activation_beta in order, each only what it takes."""
    supplies = iter(call.attrs.get("activation_alpha", ())), iter(call.attrs.get("activation_beta", ()))
    for name in names:
        parameters: list[Any] = [next(supply, default) for supply, default in zip(supplies, FUNCTIONS[name].defaults)]
        if not all(each is not None and abs(each) <= TAME_LIMIT for each in parameters):
            raise UnspecifiedError(f"a parameter of {name} has no default, is not finite or overflows")
        yield Activation(name, call.attrs.get("clip"), *parameters)


class Layer(NamedTuple):
    """The parameters of one direction."""

    call: Call
    direction: int
    input_weights: Matrix
    recurrence: Matrix
    input_bias: Bounded
    recurrence_bias: Bounded
    functions: list[Activation]

    def parameter(self, index: int) -> Array:
        """This direction's part of an input."""
        return np.asarray(self.call[index][self.direction], np.float64)


State = tuple[Bounded, ...]  # the hidden state comes first
Step = Callable[[Bounded, State], State]  # takes the input after its weights and bias
Cell = Callable[[Layer], Step]


def rnn_cell(layer: Layer) -> Step:
    activate = layer.functions[0]
    return lambda inputs, state: (activate(inputs + state[0] @ layer.recurrence + layer.recurrence_bias),)


def gru_cell(layer: Layer) -> Step:
    gate, activate = layer.functions
    hidden_size = len(layer.recurrence.value)
    candidate_weights = layer.recurrence._replace(value=layer.recurrence.value[:, -hidden_size:])

    def step(inputs: Bounded, state: State) -> State:
        recurrent = state[0] @ layer.recurrence + layer.recurrence_bias
        update, reset = gate((inputs + recurrent)[:, :-hidden_size]).split(2)
        if layer.call.attr("linear_before_reset"):
            remembered = reset * recurrent[:, -hidden_size:]
        else:
            remembered = (reset * state[0]) @ candidate_weights + layer.recurrence_bias[..., -hidden_size:]
        return (update.complement() * activate(inputs[:, -hidden_size:] + remembered) + update * state[0],)

    return step


def lstm_cell(layer: Layer) -> Step:
    gate, activate, squash = layer.functions
    peepholes = None if layer.call.optional(7) is None else measured(layer.parameter(7)).split(3)

    def open_gate(terms: list[Bounded], index: int, cell: Bounded) -> Bounded:
        return gate(terms[index] + peepholes[index] * cell if peepholes else terms[index])

    def step(inputs: Bounded, state: State) -> State:
        terms = (inputs + state[0] @ layer.recurrence + layer.recurrence_bias).split(4)
        admit = open_gate(terms, 0, state[1])
        forget = admit.complement() if layer.call.attr("input_forget") else open_gate(terms, 2, state[1])
        cell = forget * state[1] + admit * activate(terms[3])
        if squash.clip is not None and np.abs(cell.value).max(initial=0) > squash.clip:
            raise UnspecifiedError("the spec does not say whether clip applies to the cell state")
        return open_gate(terms, 1, cell) * squash(cell), cell

    return step
