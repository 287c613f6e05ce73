"""Converted models under PyTorch's compiler, exporter, profiler and pickle."""

import copy
import gc
import pickle
import subprocess
import sys

import pytest
import torch
from models import EXACT, INT8, WHOLE_MODELS, dlrm, dlrm_request, error
from torch import nn
from torch.utils._pytree import tree_leaves

import quantjit as qj
from quantjit.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_close(results, expected, tolerance=1e-6):
    pairs = zip(tree_leaves(results), tree_leaves(expected), strict=True)
    assert max(error(result, right) for result, right in pairs) <= tolerance


def operators_in(graph):
    return {str(node.target) for node in graph.nodes if str(node.target).startswith("quantjit.")}


@pytest.mark.parametrize("name", WHOLE_MODELS)
def test_one_graph_serves_every_batch(name):
    make, request = WHOLE_MODELS[name]
    model, graphs = make().eval(), []
    converted = convert(model, precision=EXACT)
    torch.compiler.reset()
    compiled = torch.compile(
        converted,
        fullgraph=True,
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    with torch.no_grad():
        for inputs in map(request, (6, 7, 11)):
            assert_close(converted(*inputs), model(*inputs), 1e-5)
            assert_close(compiled(*inputs), converted(*inputs))
    assert len(graphs) == 1 and "quantjit.linear.default" in operators_in(graphs[0].graph)


def test_inductor_keeps_the_bits_and_the_errors():
    converted, (dense, sparse) = convert(dlrm(), precision=INT8), dlrm_request(5)
    compiled = torch.compile(converted, fullgraph=True)
    assert torch.equal(compiled(dense, sparse), converted(dense, sparse))
    for table in qj.torch.make_live(converted).values():
        table.update([1], torch.ones(1, 16))
    assert torch.equal(compiled(dense, sparse), converted(dense, sparse))
    sparse.values()[0] = 999
    with pytest.raises(IndexError, match=r"embedding_bag_collection: feature a, .*999"):
        compiled(dense, sparse)


def test_a_compiled_model_takes_an_input_that_wants_a_gradient():
    converted, x = convert(nn.Linear(4, 3)), torch.randn(4, 2, requires_grad=True).t()
    compiled = torch.compile(converted, fullgraph=True)
    result = compiled(x)
    assert torch.equal(result, converted(x))
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        result.sum().backward()
    with torch.profiler.profile() as profile:
        compiled(x)
    assert "quantjit::linear" in {event.name for event in profile.events()}


def test_inductors_cpp_wrapper_goes_through_the_dispatcher():
    converted, x = convert(nn.Linear(4, 3)), torch.randn(2, 4)
    compiled = torch.compile(converted, fullgraph=True, options={"cpp_wrapper": True})
    assert torch.equal(compiled(x), converted(x))


@pytest.mark.parametrize("name", WHOLE_MODELS)
def test_an_exported_program_takes_any_batch_and_outlives_its_model(name):
    make, request = WHOLE_MODELS[name]
    converted, example, inputs = convert(make(), precision=EXACT), request(6), request(9)
    shapes = torch.export.ShapesCollection()
    for tensor in tree_leaves(example):
        if tensor is not None:
            shapes[tensor] = [torch.export.Dim.AUTO] * tensor.dim()
    program = torch.export.export(converted, example, dynamic_shapes=shapes)
    expected = converted(*copy.deepcopy(inputs))
    del converted
    gc.collect()
    assert_close(program.module()(*inputs), expected)
    assert "quantjit.linear.default" in operators_in(program.graph)


def test_the_shape_function_agrees_with_the_operator():
    layer = convert(nn.Linear(4, 3))
    arguments = torch.randn(2, 5, 4), None, None, [4, 3], torch.float32
    torch.library.opcheck(torch.ops.quantjit.linear, (layer._binding.key, *arguments))
    with pytest.raises(RuntimeError, match="another process"):
        torch.ops.quantjit.linear(torch.tensor([1]), *arguments)


def test_the_profiler_shows_each_layer():
    converted, request = convert(WHOLE_MODELS["dlrm"][0]()), dlrm_request(4)
    with torch.profiler.profile() as profile:
        result = converted(*request)
    names = {event.name for event in profile.events()}
    tables = "quantjit.EmbeddingBagCollection: sparse_arch.embedding_bag_collection"
    assert {"quantjit.Linear: over_arch.model.1", "quantjit.DotInteraction", tables} <= names
    assert torch.equal(result, converted(*request))


def test_another_process_gets_the_same_bits_from_a_pickle(tmp_path):
    cases = [(convert(make()), request(4)) for make, request in WHOLE_MODELS.values()]
    (tmp_path / "in").write_bytes(pickle.dumps(cases))
    worker = (
        "import pickle, sys; sys.path.append(sys.argv[1]); cases = pickle.load(open('in', 'rb'))\n"
        "pickle.dump([model(*inputs) for model, inputs in cases], open('out', 'wb'))"
    )
    subprocess.run(
        [sys.executable, "-c", worker, __file__.rpartition("/")[0]], cwd=tmp_path, check=True
    )
    assert_close(
        pickle.loads((tmp_path / "out").read_bytes()), [model(*x) for model, x in cases], 0
    )


def test_a_pickle_keeps_tables_shared_and_live():
    model = nn.ModuleList([nn.Embedding(5, 8), nn.Embedding(5, 8)])
    model[1].weight = model[0].weight
    qj.torch.make_live(converted := convert(model))
    other, ids = pickle.loads(pickle.dumps(converted)), torch.tensor([2])
    qj.torch.make_live(other)["0"].update(ids, torch.ones(1, 8))
    assert other[1](ids).sum() == 8 != converted[1](ids).sum()
