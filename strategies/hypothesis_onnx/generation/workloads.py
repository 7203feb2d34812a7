"""The sizes of the networks that people run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import Shape
from hypothesis_onnx.generation.thresholds import threshold_extent, threshold_shape

# Tokens or patches of one call: a step of a decoder, a few guessed steps, a prompt, the patches of an image.
TOKENS = (1, 1, 1, 2, 4, 7, 32, 49, 77, 128, 197, 256, 384, 512)
CACHED_TOKENS = (31, 127, 128, 255, 511, 1023, 1500, 2047, 4096)
HIDDEN_SIZES = (256, 384, 512, 576, 768, 896, 1024, 1280, 2048, 3072, 4096)
HEAD_SIZES = (32, 64, 64, 80, 96, 128, 128, 256)
HEAD_COUNTS = (4, 6, 8, 12, 14, 16, 32)
VOCABULARIES = (1000, 30_522, 32_000, 50_257, 128_256, 151_936)

# The rows and columns of weights: attention, feed-forward layers, low-rank adapters, routers and classifiers.
_PROJECTIONS = (
    *((128, 512), (256, 256), (384, 384), (512, 512), (768, 768), (1024, 1024), (896, 128), (2048, 512), (4096, 256)),
    *((384, 1536), (1536, 384), (576, 1536), (512, 2048), (768, 2304), (768, 3072), (3072, 768), (11_008, 128)),
    *((4096, 8), (4096, 16), (16, 4096), (2048, 64), (768, 2), (1280, 1000), (2048, 1000), (64, 32_000)),
)
# The channels and side of the images between the layers of a classifier or a detector.
_FEATURE_MAPS = (
    *((3, 224), (32, 112), (64, 112), (24, 56), (64, 56), (256, 56), (128, 28), (512, 28), (96, 14), (256, 14)),
    *((1024, 14), (160, 7), (512, 7), (2048, 7), (64, 80), (255, 40), (255, 20), (320, 64)),
)
_MOST_PRODUCTS_PER_ELEMENT = 192


class Convolution(NamedTuple):
    """`inputs` and `filters` count the channels of one group."""

    groups: int
    inputs: int
    filters: int
    spatial: Shape
    kernel: int
    stride: int = 1
    dilation: int = 1

    @property
    def elements(self) -> int:
        """Of its largest tensor. The unfolded windows count for less, since they are made only once."""
        cells, taps = math.prod(self.spatial), self.kernel ** len(self.spatial)
        windows = cells // self.stride ** len(self.spatial)
        per_group = (self.inputs * cells, self.filters * windows, self.inputs * taps * max(self.filters, windows // 4))
        return self.groups * max(per_group)


_CONVOLUTIONS = (
    # Stems and patch embeddings.
    Convolution(1, 3, 64, (224, 224), 7, 2),
    Convolution(1, 3, 32, (224, 224), 3, 2),
    Convolution(1, 3, 192, (224, 224), 16, 16),
    Convolution(1, 1, 32, (28, 28), 5),
    # Residual blocks.
    Convolution(1, 64, 64, (56, 56), 3),
    Convolution(1, 64, 256, (56, 56), 1),
    Convolution(1, 64, 128, (56, 56), 3, 2),
    Convolution(1, 128, 128, (28, 28), 3),
    Convolution(1, 256, 512, (28, 28), 1, 2),
    Convolution(1, 256, 256, (14, 14), 3),
    Convolution(1, 1024, 256, (14, 14), 1),
    Convolution(1, 512, 512, (7, 7), 3),
    Convolution(1, 512, 2048, (7, 7), 1),
    Convolution(32, 4, 4, (28, 28), 3),
    Convolution(1, 128, 64, (33, 33), 3, 1, 6),
    # Depthwise and pointwise layers of mobile networks, and a detector's head.
    Convolution(32, 1, 1, (112, 112), 3),
    Convolution(144, 1, 1, (56, 56), 3, 2),
    Convolution(240, 1, 1, (14, 14), 5),
    Convolution(384, 1, 1, (14, 14), 7),
    Convolution(960, 1, 1, (7, 7), 3),
    Convolution(1, 24, 144, (56, 56), 1),
    Convolution(1, 96, 24, (28, 28), 1),
    Convolution(1, 960, 40, (1, 1), 1),
    Convolution(1, 128, 255, (20, 20), 1),
    # Speech and video.
    Convolution(1, 1, 128, (16_000,), 10, 5),
    Convolution(1, 80, 384, (1000,), 3),
    Convolution(256, 1, 1, (250,), 31),
    Convolution(16, 16, 16, (200,), 128),
    Convolution(1, 16, 32, (8, 28, 28), 3),
)


def _that_fits(draw: Choices, options: Sequence[Shape], elements: int) -> Shape | None:
    fitting = [each for each in options if elements // 16 <= math.prod(each) <= elements]
    return draw.choice(fitting) if fitting else None


def activation_shape(draw: Choices, rank: int, elements: int) -> Shape:
    """What passes between layers: images in either layout, hidden states, heads, scores or logits. Or any shape."""
    real = None
    if rank <= 4 and draw.chance(0.4):
        batch, tokens, heads = draw.choice((1, 1, 1, 2, 8)), draw.choice(TOKENS), draw.choice(HEAD_COUNTS)
        options: list[Shape] = [(batch, tokens, width) for width in (*HIDDEN_SIZES, *VOCABULARIES)]
        if rank == 4:
            options = [(batch, channels, side, side) for channels, side in _FEATURE_MAPS]
            options += [(batch, side, side, channels) for channels, side in _FEATURE_MAPS[::3]]
            options += [(batch, heads, tokens, width) for width in (64, 128, tokens, *CACHED_TOKENS[-3:])]
        merged = len(options[0]) - rank + 1
        real = _that_fits(draw, [(math.prod(each[:merged]), *each[merged:]) for each in options], elements)
    return real or threshold_shape(draw, rank, elements)


def product_sizes(draw: Choices) -> tuple[int, int, int]:
    """M, K and N of a large matrix product."""
    room = draw.room
    weights = _that_fits(draw, _PROJECTIONS, room) if draw.chance() else None
    terms, columns = weights or threshold_shape(draw, 2, room >> draw.choice((0, 0, 0, 3, 6)))
    most_rows = max(min(room // max(terms, columns), _MOST_PRODUCTS_PER_ELEMENT * room // (terms * columns)), 1)
    if weights or draw.chance(0.3):
        return draw.choice([each for each in TOKENS if each <= most_rows]), terms, columns
    return threshold_extent(draw, max(most_rows >> draw.choice((0, 0, 2, 4)), 1)), terms, columns


def real_convolution(draw: Choices) -> Convolution | None:
    fitting = [each for each in _CONVOLUTIONS if draw.room // 8 <= each.elements <= draw.room]
    return draw.choice(fitting) if fitting else None
