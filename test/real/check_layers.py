"""Runs the layers of published models through quantjit, and compares with PyTorch in float64."""

import ctypes
import sys
import warnings
from statistics import geometric_mean

import torch
from transformers import AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The night train to Vienna was an hour late.",
    "Add two eggs, then whisk until the batter is smooth.",
    "Which running shoes are best for flat feet?",
    "Shares fell by 4% after the quarterly report.",
    "A cache miss costs about a hundred nanoseconds.",
    "She has played the cello since she was six years old.",
    "Heavy rain is expected along the coast on Thursday.",
    "I would like to return this jacket because it does not fit.",
]
LIBRARY = ctypes.CDLL(sys.argv[1])


def call(name, sizes, *tensors):
    function = getattr(LIBRARY, name)
    function.restype = ctypes.c_bool
    arguments = [torch.tensor(sizes), *(tensor.contiguous() for tensor in tensors)]
    assert function(*(ctypes.c_void_p(tensor.data_ptr()) for tensor in arguments)), name


def relative_error(actual, exact):
    return float((actual - exact).norm() / exact.norm())


def linear_errors(layer, x):
    """The error from quantizing x: PyTorch's, ours per row, and ours in groups of 128."""
    layer.bias = None
    quantized = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))[0]
    weight = quantized.weight()
    exact = x.double() @ weight.dequantize().double().T
    errors = [relative_error(quantized(x), exact)]
    for group in (0, 128):
        out = torch.empty(exact.shape)
        sizes = [*x.shape, layer.out_features, group]
        call("linear", sizes, weight.int_repr(), torch.tensor(weight.q_scale()), x, out)
        errors.append(relative_error(out, exact))
    return errors


def check_minilm():
    model = AutoModel.from_pretrained(MINILM)
    tokens = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {}
    for layer in model.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda module, args: inputs.update({module: args[0]}))
    model(**tokens)
    real = tokens["attention_mask"].bool()
    errors = [linear_errors(layer, x[real]) for layer, x in list(inputs.items())]
    for i, name in enumerate(["PyTorch's quantize_dynamic", "per row", "groups of 128"]):
        mean = geometric_mean(row[i] for row in errors)
        worst = max(row[i] / row[0] for row in errors)
        print(f"{len(errors)} linear layers, {name}: {mean:.2%}; at worst {worst:.2f} of PyTorch's")
    assert all(ours <= theirs / 2 for theirs, ours, _ in errors)


warnings.simplefilter("ignore")  # PyTorch calls its own quantization deprecated.
with torch.no_grad():
    check_minilm()
