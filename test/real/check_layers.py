"""Runs the layers of published models through quantjit, and compares with PyTorch in float64."""

import warnings
from collections import defaultdict
from itertools import product
from statistics import geometric_mean

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

import quantjit as qj

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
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


def relative_error(actual, exact):
    return float((torch.as_tensor(actual) - exact).norm() / exact.norm())


def linear_errors(layer, x):
    """The error from quantizing x: PyTorch's, ours per row, and ours in groups of 128."""
    layer.bias = None
    quantized = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))[0]
    weight = quantized.weight()
    exact = x.double() @ weight.dequantize().double().T
    errors = [relative_error(quantized(x), exact)]
    for group in (None, 128):
        ours = qj.Linear.from_quantized(weight.int_repr(), weight.q_scale(), activation_group=group)
        errors.append(relative_error(ours(x), exact))
    return errors


def per_channel_peer(layer):
    setting = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer), setting)


def report_modes(name, layers, limits):
    """Prints each mode's whole error on (layer, input) pairs, and checks it against PyTorch's."""
    errors = defaultdict(list)
    for layer, x in layers:
        layer.bias = None
        exact = x.double() @ layer.weight.double().T
        errors["PyTorch"].append(relative_error(per_channel_peer(layer)(x), exact))
        for mode in ("accurate", "balanced", "fast"):
            errors[mode].append(relative_error(qj.Linear(layer.weight, int8_mode=mode)(x), exact))
    means = {mode: geometric_mean(values) for mode, values in errors.items()}
    shares = {mode: mean / means["PyTorch"] for mode, mean in means.items()}
    print(name, *(f"{mode} {means[mode]:.2%} ({shares[mode]:.2f})" for mode in means), sep="; ")
    assert all(shares[mode] <= limit for mode, limit in limits.items())


def check_random_layers():
    torch.manual_seed(0)
    fills = {"Gaussian": torch.Tensor.normal_, "Uniform": lambda weight: weight.uniform_(-1, 1)}
    for (name, fill), relu in product(fills.items(), (False, True)):
        layers = []
        for inputs, outputs in ((512, 256), (1024, 1024), (3456, 512), (512, 3456)):
            layer, x = torch.nn.Linear(inputs, outputs), torch.randn(64, inputs)
            fill(layer.weight)
            layers.append((layer, x.relu() if relu else x))
        report_modes(f"{name} weights{', after a ReLU' if relu else ''}", layers, {"fast": 1})


def check_minilm():
    model = AutoModel.from_pretrained(MINILM)
    tokens = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    inputs = {}
    for layer in model.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda module, args: inputs.update({module: args[0]}))
    model(**tokens)
    real = tokens["attention_mask"].bool()
    layers = [(layer, x[real]) for layer, x in inputs.items()]
    errors = [linear_errors(layer, x) for layer, x in layers]
    for i, name in enumerate(["PyTorch's quantize_dynamic", "per row", "groups of 128"]):
        mean = geometric_mean(row[i] for row in errors)
        worst = max(row[i] / row[0] for row in errors)
        print(f"{len(errors)} linear layers, {name}: {mean:.2%}; at worst {worst:.2f} of PyTorch's")
    assert all(ours <= theirs / 2 for theirs, ours, _ in errors)
    report_modes("MiniLM", layers, {"balanced": 0.33, "fast": 0.5})


class ResNetCheck:
    """Runs ResNet-18 in float64, and each of its layers through quantjit on the same input."""

    def __init__(self):
        self.weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
        self.errors = defaultdict(list)

    def conv(self, name, x, stride=1):
        weight = self.weights[f"{name}.weight"]
        size = weight.shape[-1]
        x = x.float().double()
        exact = functional.conv2d(x, weight.double(), stride=stride, padding=size // 2)
        image, expected = x.float().permute(0, 2, 3, 1), exact.permute(0, 2, 3, 1)
        out = qj.Conv2d(weight, layout="nhwc", stride=stride, padding=size // 2)(image)
        self.errors["convolutions"].append(relative_error(out, expected))
        return exact

    def norm(self, name, x):
        keys = ["running_mean", "running_var", "weight", "bias"]
        stored = torch.stack([self.weights[f"{name}.{key}"] for key in keys])
        x = x.float().double()
        for training, last in product((1, 0), (0, 1)):
            ours, theirs = stored.clone(), stored.double()
            exact = functional.batch_norm(x, *theirs, training=bool(training))
            order = (0, 2, 3, 1) if last else (0, 1, 2, 3)
            options = {"training": training, "channel_axis": order.index(1)}
            out = qj.batch_norm(x.float().permute(order), *ours, **options)
            self.errors["batch norm runs"].append(relative_error(out, exact.permute(order)))
            self.errors["running statistics"].append(relative_error(ours[:2], theirs[:2]))
        return exact

    def block(self, name, x, stride):
        y = self.norm(f"{name}.bn1", self.conv(f"{name}.conv1", x, stride)).relu()
        y = self.norm(f"{name}.bn2", self.conv(f"{name}.conv2", y))
        if stride > 1:
            x = self.norm(f"{name}.downsample.1", self.conv(f"{name}.downsample.0", x, stride))
        return (x + y).relu()

    def run(self):
        torch.manual_seed(0)
        x = functional.interpolate(torch.randn(2, 3, 28, 28), size=224, mode="bicubic")
        x = functional.max_pool2d(self.norm("bn1", self.conv("conv1", x, 2)).relu(), 3, 2, 1)
        for stage, index in product(range(1, 5), range(2)):
            x = self.block(f"layer{stage}.{index}", x, 2 if stage > 1 and index == 0 else 1)
        for kind, errors in self.errors.items():
            print(f"ResNet-18, {len(errors)} {kind}: relative error at most {max(errors):.1e}")
            assert max(errors) < 1e-5


warnings.simplefilter("ignore")  # PyTorch calls its own quantization deprecated.
with torch.no_grad():
    check_random_layers()
    check_minilm()
    ResNetCheck().run()
