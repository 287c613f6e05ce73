import pytest
import torch
from models import EXACT, collection, dlrm, dlrm_request, error, features
from tensordict import TensorDict
from torch import nn
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.inference.modules import quantize_inference_model, set_pruning_data

from quantjit.torch import compare, convert, load, save, unconverted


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


@pytest.mark.filterwarnings("ignore:the weight of")
def test_a_collection_answers_as_the_original_does():
    tables, request = collection(), features(5)
    converted = convert(tables, precision=EXACT)
    nested = {
        key: torch.nested.nested_tensor_from_jagged(request[key].values(), request[key].offsets())
        for key in "abc"
    }
    assert_same(converted(TensorDict(nested)), tables(TensorDict(nested)))
    assert converted.device == tables.device
    assert torch.equal(converted.embedding_bags["tb"].weight, tables.embedding_bags["tb"].weight)


def test_a_quantized_collection_prunes_minus_one():
    theirs, request = quantize_inference_model(nn.Sequential(collection())), features(5)
    request.values()[::3] = -1
    assert_same(convert(theirs)(request), theirs(request))


def test_a_pruned_table_is_saved_and_loaded(tmp_path):
    model, request = nn.Sequential(collection()), features(5)
    set_pruning_data(model, {"tb": 12})
    theirs = quantize_inference_model(model)
    request.values().remainder_(7)
    save(convert(theirs), tmp_path / "model")
    assert_same(load(theirs, tmp_path / "model")(request), theirs(request))


@pytest.mark.parametrize("dtype", [torch.int8, torch.quint4x2])
def test_quantized_sequences(dtype, tmp_path):
    def make():
        configs = [EmbeddingConfig(30, 16, "ta", feature_names=["a", "c"])]
        configs.append(EmbeddingConfig(500, 16, "tb", feature_names=["b", "a"]))
        return nn.Sequential(EmbeddingCollection(configs, need_indices=True))

    theirs, request = quantize_inference_model(make(), quantization_dtype=dtype), features(5)
    ours, expected = convert(theirs), theirs(request)
    save(ours, tmp_path / "model")
    assert unconverted(ours) == {}
    for model in (ours, load(theirs, tmp_path / "model"), load(make(), tmp_path / "model")):
        results = model(request)
        assert results.keys() == expected.keys()
        for key, result in results.items():
            assert error(result.values(), expected[key].values()[:, :16]) < 1e-6
            assert torch.equal(result.lengths(), expected[key].lengths())
            assert torch.equal(result.weights(), expected[key].weights())
