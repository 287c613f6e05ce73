"""The extension, which is private. See python/src."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Bounds = tuple[float, float]
_Output = tuple[int, int, int]

version: str

def available_isas() -> list[str]: ...
def set_num_threads(count: int, /) -> None: ...
def num_threads() -> int: ...
def borrow(value: object) -> _Array | None: ...

class Table:
    packed: _Array
    rows: int
    dim: int
    format: int
    layout: int
    @staticmethod
    def quantize(
        weight: object, format: int, layout: int, range: int, isa: str | None
    ) -> Table: ...
    @staticmethod
    def from_packed(packed: _Array, dim: int, format: int, layout: int, /) -> Table: ...
    def dequantize(self, type: int, isa: str | None) -> _Array: ...
    def clone(self) -> Table: ...

class Bag:
    table: Table
    mode: int
    @staticmethod
    def create(
        table: Table,
        mode: int,
        offsets: int,
        output: _Output,
        padding_idx: int | None,
        pruning: int,
        row_map: object,
        isa: str | None,
    ) -> Bag: ...

class Collection:
    bags: list[Bag]
    dim: int
    @staticmethod
    def create(bags: list[Bag], /) -> Collection: ...

class LinearOptions:
    @staticmethod
    def create(
        weight_type: int,
        weight_group: int,
        activation_group: int,
        scales: int,
        range: int,
        activation: _Bounds,
        input_scale_log2: int,
        output: _Output,
        isa: str | None,
    ) -> LinearOptions: ...

class Linear:
    inputs: int
    outputs: int
    weight_type: int
    activation: _Bounds
    @staticmethod
    def create(weight: object, bias: object, options: LinearOptions) -> Linear: ...
    @staticmethod
    def from_quantized(
        codes: _Array, scales: _Array, zero_points: _Array, bias: object, options: LinearOptions
    ) -> Linear: ...

class NormParameters:
    def __init__(
        self, running_mean: object, running_var: object, weight: object, bias: object
    ) -> None: ...

class BatchNorm:
    channels: int
    @staticmethod
    def create(
        parameters: NormParameters,
        layout: int,
        type: int,
        eps: float,
        activation: _Bounds,
        isa: str | None,
    ) -> BatchNorm: ...

def infer(
    x: object, axis: int, parameters: NormParameters, eps: float, isa: str | None
) -> _Array: ...
def train(
    x: object,
    axis: int,
    running_mean: object,
    running_var: object,
    weight: object,
    bias: object,
    momentum: float,
    eps: float,
    isa: str | None,
) -> tuple[_Array, _Array, _Array]: ...
def fold(parameters: NormParameters, eps: float, weight: object, bias: object, /) -> None: ...

class ConvOptions:
    @staticmethod
    def create(
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        activation: _Bounds,
        isa: str | None,
    ) -> ConvOptions: ...

class Conv:
    shape: tuple[int, int, int, int]
    @staticmethod
    def create(weight: object, bias: object, options: ConvOptions) -> Conv: ...

class LocalConv:
    shape: tuple[int, int, int, int]
    @staticmethod
    def create(
        weight: object, bias: object, image: Sequence[int], options: ConvOptions
    ) -> LocalConv: ...

class File:
    @staticmethod
    def open(path: bytes, /) -> File: ...
    def entries(self) -> list[tuple[str, int, str, list[int], int]]: ...
    def floats(self, name: str, /) -> _Array: ...
    def integers(self, name: str, /) -> _Array: ...
    def table(self, name: str, memory: int, isa: str | None) -> Table: ...
    def embedding_bag(self, name: str, memory: int, isa: str | None) -> Bag: ...
    def linear(self, name: str, memory: int, isa: str | None) -> Linear: ...
    def conv2d(self, name: str, memory: int, isa: str | None) -> Conv: ...
    def local_conv2d(self, name: str, memory: int, isa: str | None) -> LocalConv: ...
    def batch_norm(self, name: str, memory: int, isa: str | None) -> BatchNorm: ...

class Writer:
    def add(
        self, name: str, plan: Table | Bag | Linear | Conv | LocalConv | BatchNorm, /
    ) -> None: ...
    def add_floats(self, name: str, values: _Array, /) -> None: ...
    def add_integers(self, name: str, values: _Array, /) -> None: ...
    def save(self, path: bytes, /) -> None: ...
