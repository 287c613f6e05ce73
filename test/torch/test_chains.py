"""Consecutive linear layers run in one call, unless something would see the difference."""

import pytest
import torch
from models import INT8, WHOLE_MODELS, dlrm_request, trained
from torch import nn

import quantjit as qj
from quantjit.torch import convert


@pytest.fixture
def lengths(monkeypatch):
    """The number of layers in each chain that is made."""
    made, make = [], qj.LinearChain

    def counting(layers, **options):
        made.append(len(layers))
        return make(layers, **options)

    monkeypatch.setattr(qj, "LinearChain", counting)
    return made


def layer_by_layer(model, *inputs):
    hook = nn.modules.module.register_module_forward_hook(lambda *_: None)
    try:
        return model(*inputs)
    finally:
        hook.remove()


def test_a_sequential_follows_hooks_and_edits(lengths):
    layers = [nn.Linear(6, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 8), nn.Linear(8, 7), nn.ReLU()]
    model, x = convert(nn.Sequential(*layers).eval(), precision=INT8), torch.randn(2, 130, 6)
    assert torch.equal(model(x), layer_by_layer(model, x)) and torch.equal(model(x), model(x))
    assert lengths == [3]
    hook = model[3].register_forward_hook(lambda *given: -given[2])
    assert torch.equal(model(x), layer_by_layer(model, x))
    hook.remove()
    model[2].train()
    assert not torch.equal(model(x), model(x))
    del model[2:4]
    with pytest.raises(ValueError, match=r"^4: .* takes \(\.\.\., 8\)"):
        model(x)


def test_a_folded_batch_norm_does_not_end_a_chain(lengths):
    original = trained(
        nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 2))
    )
    x = torch.randn(5, 6)
    torch.testing.assert_close(convert(original)(x), original(x))
    assert lengths == [2]


def test_a_dcn_runs_its_mlps_and_its_cross_network_as_chains(lengths):
    model, request = convert(WHOLE_MODELS["dlrm_dcn"][0](), precision=INT8), dlrm_request(200)
    assert torch.equal(model(*request), layer_by_layer(model, *request))
    layers = sum(isinstance(module, nn.Linear) for module in model.modules())
    assert len(lengths) == 3 and sum(lengths) == layers - 1  # The last layer stands alone.
