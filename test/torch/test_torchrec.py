import pytest
import torch
from models import EXACT, collection, dlrm, dlrm_request, error, features
from torch import nn
from torchrec import KeyedJaggedTensor
from torchrec.inference.modules import quantize_inference_model

from quantjit.torch import compare, convert, unconverted


def assert_same(result, expected):
    assert (result.keys(), result.length_per_key()) == (expected.keys(), expected.length_per_key())
    assert error(result.values(), expected.values()) < 1e-6


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("keys", ["abc", "cab"])
def test_collection(keys, weighted):
    tables, request = collection(weighted), features(5, keys, weighted)
    assert_same(convert(tables, precision=EXACT)(request), tables(request))


def test_deduplicated_batches():
    request = KeyedJaggedTensor(
        ["b", "a", "c"],
        torch.tensor([400, 2, 3, 4, 5, 6]),
        lengths=torch.tensor([1, 2, 0, 1, 2]),
        stride_per_key_per_rank=[[2], [1], [2]],
        inverse_indices=(["b", "a", "c"], torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 1]])),
    )
    tables = collection()
    assert_same(convert(tables, precision=EXACT)(request), tables(request))


@pytest.mark.parametrize("dtype", [torch.int8, torch.quint4x2, torch.float16])
def test_quantized_collection_keeps_its_bytes(dtype):
    theirs = quantize_inference_model(nn.Sequential(collection()), quantization_dtype=dtype)
    ours, request = convert(theirs), features(5)
    assert unconverted(ours) == {}
    assert_same(ours(request), theirs(request))


def test_errors_name_the_feature():
    tables, request = convert(collection()), features(5)
    with pytest.raises(ValueError, match="lacks the feature 'c'"):
        tables(features(5, "ab"))
    request["b"].values()[0] = 500
    with pytest.raises(IndexError, match=r"feature b, bag \d: index 500"):
        tables(request)


def test_dlrm_is_converted_whole():
    model, request = dlrm(), dlrm_request(9)
    for bias in model.inter_arch.crossnet.bias:
        bias.data.normal_()
    assert error(convert(model, precision=EXACT)(*request), model(*request)) < 1e-6
    converted = convert(model, precision={"*.t8": "int4", "*.V_kernels.1": "float16"})
    assert sum(weight.numel() for weight in converted.parameters()) == 0
    rows = {row.name: row for row in compare(model, converted, request)}
    coarsest = max(rows.values(), key=lambda row: row.own)
    assert coarsest.name == "sparse_arch.embedding_bag_collection.embedding_bags.t8"
    assert rows["inter_arch.crossnet.V_kernels.1"].format == "float16"
    assert 0 < rows["(output)"].total < 0.02
