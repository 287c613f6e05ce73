import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import quantjit as qj

ERRORS = {"int8": 0.02, "int4": 0.2, "float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-6}


@pytest.mark.parametrize("weight_type", ERRORS)
def test_linear(floats, isa, weight_type):
    weight, bias, x = floats(19, 70), floats(19), floats(2, 3, 70)
    layer = qj.Linear(weight, bias, weight_type=weight_type, isa=isa)
    assert (layer.isa, layer.in_features, layer.out_features) == (isa, 70, 19)
    exact = x.astype(float) @ weight.T + bias
    assert np.linalg.norm(layer(x) - exact) < ERRORS[weight_type] * np.linalg.norm(exact)
    assert_array_equal(layer(x[1, 2]), layer(x)[1, 2])
    assert layer(x[:0]).shape == (0, 3, 19)


@pytest.mark.parametrize(("group", "terms"), [(None, ()), (None, (5,)), (32, (5, 2))])
def test_linear_from_codes_is_exact(rng, group, terms):
    codes = rng.integers(-128, 128, (5, 64))
    scales, points = 2.0 ** rng.integers(-2, 2, terms), rng.integers(-9, 9, terms)
    x = np.append(rng.integers(0, 256, 62), [0, 255])

    def spread(values):
        return np.reshape(values, (-1, 1)) if group is None else np.repeat(values, group, axis=1)

    layer = qj.Linear.from_quantized(codes, scales, points, weight_group=group, activation="relu")
    assert_array_equal(layer(x), np.maximum(spread(scales) * (codes - spread(points)) @ x, 0))


def test_bad_linear_arguments(floats):
    codes = np.zeros((2, 64), np.int8)
    for call, message in [
        (lambda: qj.Linear(floats(3)), "weight has the shape"),
        (lambda: qj.Linear(floats(3, 4), floats(4)), "bias has the shape"),
        (lambda: qj.Linear(floats(3, 4), weight_group=7), "weight_group"),
        (lambda: qj.Linear(floats(3, 4))(floats(4, 3)), r"takes \(..., 4\)"),
        (lambda: qj.Linear.from_quantized([[200]], 1.0), "codes holds 200"),
        (lambda: qj.Linear.from_quantized(codes, np.ones(4), weight_group=32), "scales has"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_batch_norm(floats, isa, axis):
    x = floats(5, 5, 5, 5) + 100
    flat = np.moveaxis(x, axis, -1).astype(float)
    mean, variance = flat.mean((0, 1, 2)), flat.var((0, 1, 2))
    weight, bias = floats(5), floats(5)
    exact = np.moveaxis((flat - mean) / np.sqrt(variance + 1e-5) * weight + bias, -1, axis)
    running = np.zeros(5, np.float32), np.ones(5, np.float32)
    options = {"channel_axis": axis, "isa": isa}
    y, *statistics = qj.batch_norm(
        x, *running, weight, bias, training=True, return_stats=True, **options
    )
    assert_allclose(y, exact, atol=1e-5)
    assert_allclose(statistics, [mean, 1 / np.sqrt(variance + 1e-5)], rtol=1e-9)
    assert_allclose(running, [0.1 * mean, 0.9 + 0.1 * variance * 125 / 124], rtol=1e-6)
    inferred = qj.batch_norm(x, mean, variance, weight, bias, **options)
    assert_allclose(inferred, exact, atol=1e-4)
    if abs(axis) == 1:
        assert_array_equal(qj.BatchNorm(mean, variance, weight, bias, **options)(x), inferred)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_applies_an_activation(floats, training):
    def normalize(**options):
        running = np.zeros(3, np.float32), np.ones(3, np.float32)
        return qj.batch_norm(x, *running, training=training, eps=np.float32(0.5), **options)

    x = floats(8, 3)
    assert_array_equal(normalize(activation=(0, 0.5)), np.clip(normalize(), 0, 0.5))


def test_running_statistics_are_never_updated_in_a_copy(floats):
    frozen = floats(3)
    frozen.flags.writeable = False
    for running in ([0, 0, 0], np.zeros(3), floats(6)[::2], frozen):
        with pytest.raises((TypeError, ValueError), match="running_mean"):
            qj.batch_norm(floats(4, 3), running, None, training=True)


def windows(x, padding, stride=(1, 1)):
    padded = np.pad(x.astype(float), [(0, 0), *padding, (0, 0)])
    return sliding_window_view(padded, (3, 2), (1, 2))[:, :: stride[0], :: stride[1]]


@pytest.mark.parametrize(
    ("padding", "sides", "stride"),
    [
        (1, [(1, 1), (1, 1)], (2, 1)),
        ((2, 0), [(2, 2), (0, 0)], (1, 3)),
        (((1, 2), (3, 0)), [(1, 2), (3, 0)], (1, 1)),
        ("same", [(1, 1), (0, 1)], (1, 1)),
    ],
)
def test_conv2d(floats, isa, padding, sides, stride):
    weight, bias, x = floats(5, 4, 3, 2), floats(5), floats(2, 7, 8, 4)
    layer = qj.Conv2d(weight, bias, layout="nhwc", padding=padding, stride=stride, isa=isa)
    exact = np.einsum("nyxchw,ochw->nyxo", windows(x, sides, stride), weight) + bias
    assert layer.isa == isa
    assert_allclose(layer(x), exact, atol=1e-5)


def test_local_filters(floats):
    weight, bias, x = floats(3, 5, 7, 4, 3, 2), floats(3, 5, 7), floats(2, 5, 6, 4)
    layer = qj.LocalConv2d(weight, bias, layout="nhwc", image_size=(5, 6))
    exact = np.einsum("nyxchw,yxochw->nyxo", windows(x, [(0, 0), (0, 0)]), weight) + bias
    assert_allclose(layer(x), exact, atol=1e-5)
    with pytest.raises(ValueError, match="5 x 6"):
        layer(floats(2, 6, 5, 4))


def test_conv2d_refuses_other_layouts(floats):
    weight = floats(5, 3, 1, 1)
    with pytest.raises(TypeError, match="layout"):
        qj.Conv2d(weight)
    with pytest.raises(ValueError, match="nhwc"):
        qj.Conv2d(weight, layout="nchw")
    with pytest.raises(ValueError, match="NHWC"):
        qj.Conv2d(weight, layout="nhwc")(floats(1, 3, 8, 8))


@pytest.mark.parametrize("mode", ["balanced", "fast"])
def test_int8_modes(floats, isa, mode):
    weight, x = floats(40, 200), floats(5, 200)
    layer = qj.Linear(weight, int8_mode=mode, isa=isa)
    assert layer.int8_mode == mode and (layer(x) != qj.Linear(weight)(x)).any()
    assert np.linalg.norm(layer(x) - x @ weight.T) < 0.025 * np.linalg.norm(x @ weight.T)


def test_dot_interaction():
    x = np.random.default_rng(0).integers(-9, 9, (4, 5, 6)).astype(np.float32)
    pairs = (x @ x.transpose(0, 2, 1))[(slice(None), *np.triu_indices(5, 1))]
    assert np.array_equal(qj.DotInteraction(5, 6)(x.reshape(4, 30)), pairs)
    wide, plan = np.zeros((4, 20), np.float32), qj.DotInteraction(5, 6, first_feature="prepend")
    plan(x[:, 1:], first=x[:, 0], out=wide[:, 2 : 2 + plan.out_features])
    assert np.array_equal(wide, np.pad(np.hstack([x[:, 0], pairs]), ((0, 0), (2, 2))))
    with pytest.raises(ValueError, match=r"not \(batch, 30\)"):
        plan(x[:, 1:])


def test_cross_layer():
    weight, x0, x = np.random.default_rng(0).standard_normal((3, 6, 6), dtype=np.float32)
    layer = qj.Linear(weight)
    assert np.array_equal(layer.cross(x, x0, x), x0 * layer(x) + x)
    with pytest.raises(ValueError, match="x0 has the shape"):
        layer.cross(x, x0[0], x)


def test_a_chain_gives_the_bits_of_its_layers(floats):
    first = qj.Linear(floats(7, 12), activation="relu", out_dtype="float16")
    second, x = qj.Linear(floats(12, 7), floats(12), weight_type="int4"), floats(2, 150, 12)
    chain = qj.LinearChain([first, second, first])
    assert np.array_equal(chain(x), first(second(first(x))))
    assert repr(chain).startswith("LinearChain(12 -> 7 -> 12 -> 7, ")
    once = second.cross(first(x), x, x)
    network = qj.LinearChain([first, second] * 2, cross_every=2)
    assert np.array_equal(network(x[:, ::2]), second.cross(first(once), x, once)[:, ::2])
    with pytest.raises(ValueError, match="layer 1 takes 12 values"):
        qj.LinearChain([first, first])
    with pytest.raises(TypeError, match="must be a Linear"):
        qj.LinearChain([chain])
