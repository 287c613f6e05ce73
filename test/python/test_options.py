"""Python offers every option that the library describes.

An option whose keyword is its name in src/base/options.h is covered without an edit here.
"""

import dataclasses
import inspect
import math
import typing

import numpy as np
import pytest

import quantjit as qj
from quantjit import _core

DESCRIPTIONS = _core.descriptions()
MATRIX, VECTOR = np.ones((4, 64), np.float32), np.ones(64, np.float32)
LOOKUP = ("on_bad_index", "ids")
DEVICE = ("device_kind", "device_index")
TABLE = qj.EmbeddingTable.quantize(MATRIX)


def saved_table():
    qj.save("model.safetensors", {"t": TABLE})
    return "model.safetensors"


def saved_entry():
    return qj.load(saved_table()), "t"


@dataclasses.dataclass
class Function:
    """A public function that takes the fields of some structs as keywords."""

    function: typing.Callable
    structs: list[str]
    arguments: typing.Callable = tuple
    keywords: dict = dataclasses.field(default_factory=dict)
    # The fields that it has no use for, or takes from its other arguments.
    omitted: tuple[str, ...] = ()

    def __call__(self, **keywords):
        return self.function(*self.arguments(), **self.keywords | keywords)


FUNCTIONS = [
    Function(
        qj.EmbeddingTable.quantize,
        ["TableSpec", "QuantizeOptions"],
        lambda: [MATRIX],
        omitted=("rows", "dim", "executor"),
    ),
    Function(
        qj.EmbeddingTable.from_packed,
        ["TableSpec"],
        lambda: [TABLE.packed],
        omitted=("rows", "dim", "row_stride"),
    ),
    Function(TABLE.dequantize, ["DequantizeOptions"], omitted=("executor",)),
    Function(qj.EmbeddingBag, ["EmbeddingBagOptions"], lambda: [TABLE], omitted=("row_map_owner",)),
    Function(qj.Linear, ["LinearOptions"], lambda: [MATRIX]),
    Function(
        qj.Linear.from_quantized,
        ["LinearOptions"],
        lambda: [MATRIX.astype(np.int8), 1.0],
        omitted=("weight_type", "weight_scales", "weight_range"),
    ),
    Function(qj.TopK, ["TopKOptions"], lambda: [TABLE]),
    Function(qj.DotInteraction, ["DotInteractionOptions"], lambda: [3, 4]),
    Function(qj.Conv2d, ["Conv2dOptions"], lambda: [np.ones((2, 2, 1, 1))], {"layout": "nhwc"}),
    Function(
        qj.LocalConv2d,
        ["Conv2dOptions"],
        lambda: [np.ones((1, 1, 2, 2, 1, 1))],
        {"layout": "nhwc", "image_size": 1},
    ),
    Function(qj.BatchNorm, ["BatchNormOptions"], lambda: [VECTOR, VECTOR]),
    Function(
        qj.batch_norm,
        ["BatchNormOptions"],
        lambda: [MATRIX, VECTOR, VECTOR],
        omitted=("layout", "type"),
    ),
    Function(qj.load, ["LoadOptions"], lambda: [saved_table()], omitted=("memory", *LOOKUP)),
    Function(qj.ModelFile.table, ["LoadOptions"], saved_entry, omitted=("isa", *LOOKUP)),
    Function(qj.ModelFile.embedding_bag, ["LoadOptions"], saved_entry, omitted=("isa",)),
    Function(
        qj.LiveTable(TABLE).update,
        ["UpdateOptions"],
        lambda: [range(4), MATRIX],
        omitted=("executor",),
    ),
]

# The fields that Python spells differently. For some values of the field, which for an enum must be
# all of them, it has the keywords that give that value. The default takes no keywords.
FLOAT16S = ("float16", "bfloat16")
# So long a stride keeps the output at 1 x 1, which is what the local filters above are for.
SIDES = {"padding": ((1, 2), (3, 4)), "stride": 9}
SPELLED_DIFFERENTLY = {
    "offsets": {
        "starts": {},
        "starts_and_end": {"include_last_offset": True},
        "lengths": {"use_lengths": True},
    },
    "out_type": {"float32": {}} | {name: {"out_dtype": name} for name in FLOAT16S},
    "out_overflow": {"infinity": {}, "saturate": {"saturate": True, "out_dtype": "float16"}},
    "clamp_min": {-math.inf: {}, 0: {"activation": "relu"}, 1: {"activation": (1, 2)}},
    "clamp_max": {math.inf: {}, 2: {"activation": (1, 2)}},
    "weight_group": {0: {}, 32: {"weight_group": 32}},
    "activation_group": {0: {}, 32: {"activation_group": 32}},
    "stride_height": {1: {}, 2: {"stride": (2, 3)}},
    "stride_width": {1: {}, 3: {"stride": (2, 3)}},
    "dilation_height": {1: {}, 2: {"dilation": (2, 3)}},
    "dilation_width": {1: {}, 3: {"dilation": (2, 3)}},
    "padding_top": {0: {}, 1: SIDES},
    "padding_bottom": {0: {}, 2: SIDES},
    "padding_left": {0: {}, 3: SIDES},
    "padding_right": {0: {}, 4: SIDES},
    "BatchNormOptions.layout": {"channels_first": {}, "channels_last": {"channel_axis": -1}},
    "BatchNormOptions.type": {"float32": {}} | {name: {"dtype": name} for name in FLOAT16S},
}


def other_spelling(struct, field):
    return SPELLED_DIFFERENTLY.get(f"{struct}.{field}", SPELLED_DIFFERENTLY.get(field))


def cases(*, spelled_differently):
    return [
        pytest.param(call, struct, field, id=f"{call.function.__qualname__}-{field}")
        for call in FUNCTIONS
        for struct in call.structs
        for field in DESCRIPTIONS[struct]
        if field not in (*call.omitted, *DEVICE)
        and bool(other_spelling(struct, field)) == spelled_differently
    ]


def literals_in(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return set().union(*map(literals_in, typing.get_args(annotation)))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_struct_has_a_function():
    assert {struct for call in FUNCTIONS for struct in call.structs} == set(DESCRIPTIONS)


@pytest.mark.parametrize(("call", "struct", "field"), cases(spelled_differently=False))
def test_a_field_is_a_keyword_of_the_same_name(call, struct, field):
    default, spellings = DESCRIPTIONS[struct][field]
    parameter = inspect.signature(call.function).parameters.get(field)
    assert parameter is not None, f"the keyword {field} is missing"
    assert parameter.default == (None if default == "none" else default)
    if field != "isa":  # It is typed as str, so that it accepts what `available_isas` returns.
        assert literals_in(parameter.annotation) == set(spellings)
    # A keyword that is not passed on to the extension would accept anything.
    with pytest.raises(TypeError, match=f"^{field} must"):
        call(**{field: object()})


@pytest.mark.parametrize(("call", "struct", "field"), cases(spelled_differently=True))
def test_a_field_is_reached_by_its_other_spelling(call, struct, field):
    default, spellings = DESCRIPTIONS[struct][field]
    values = other_spelling(struct, field)
    assert values[default] == {}
    assert set(values) >= set(spellings)
    for value, keywords in values.items():
        result = call(**keywords)
        if not isinstance(result, np.ndarray):  # `batch_norm` keeps no plan that could be asked.
            assert result._core.option(field) == value


@pytest.mark.parametrize("call", FUNCTIONS, ids=lambda call: call.function.__qualname__)
def test_the_device_is_passed_on(call):
    takes_one = "device" in inspect.signature(call.function).parameters
    needs_one = any(DEVICE[0] in DESCRIPTIONS[struct] for struct in call.structs)
    assert takes_one or not needs_one or call.arguments is saved_entry  # Those have their file's.
    if takes_one:
        with pytest.raises((ValueError, TypeError), match=r"there is no|plan runs on cuda:200"):
            result = call(device="cuda:200")
            result.table("t")  # A file needs no GPU until something is loaded from it.


def test_entry_kinds():
    assert literals_in(typing.get_type_hints(qj.ModelEntry)["kind"]) == set(_core.entry_kinds())
