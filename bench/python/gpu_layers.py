"""The other operators on a GPU, against PyTorch, cuBLAS, cuDNN and the bandwidth of a copy."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from gpu_timing import eager, replayed, require_same_bits
from timing import Counters
from torch import Tensor

import quantjit as qj

Cases = Iterator[tuple[str, Counters]]
LINEAR_SHAPES = [(1024, 1024), (3456, 512), (512, 3456)]
LINEAR_ROWS = [32, 256, 2048, 16_384]
# The image's size, the channels in and out, the filter's size and the stride.
RESNET_LAYERS = [(224, 3, 64, 7, 2), (56, 64, 64, 3, 1)] + [
    layer
    for size, c in ((56, 64), (28, 128), (14, 256))
    for layer in ((size, c, 2 * c, 3, 2), (size, c, 2 * c, 1, 2), (size // 2, 2 * c, 2 * c, 3, 1))
]


def checked(plan: Any, x: Tensor) -> Callable[[], Any]:
    """A call of the plan on the GPU, which has given the CPU's bits."""
    call = partial(plan.to("cuda"), x)
    require_same_bits(call(), plan(x.cpu()))
    return call


def dynamic_int8(x: Tensor, codes: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
    """Symmetric codes for each row, in as few of PyTorch's operators as it takes."""
    row_scales = x.abs().amax(1, keepdim=True) / 127
    products = torch._int_mm((x / row_scales).round_().to(torch.int8), codes.T)
    return torch.addcmul(bias, products * row_scales, scales)


def linear_case(inputs: int, outputs: int, rows: int) -> Counters:
    weight, bias = torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs)
    x = torch.randn(rows, inputs, device="cuda")
    ours = checked(qj.Linear(weight, bias), x)
    ours_in_fp16 = checked(qj.Linear(weight, bias, out_dtype="float16"), x.half())
    scales = weight.abs().amax(1).cuda() / 127
    codes = (weight.cuda() / scales[:, None]).round().to(torch.int8)
    bare = partial(torch._int_mm, (x * 30).to(torch.int8), codes.T)
    halves = partial(torch.nn.functional.linear, x.half(), weight.cuda().half(), bias.cuda().half())
    own, own_in_fp16, own_in_graph = eager(ours), eager(ours_in_fp16), replayed(ours_in_fp16)
    return {
        "us": own,
        "x eager": eager(partial(dynamic_int8, x, codes, scales, bias.cuda())) / own,
        "fp16 us": own_in_fp16,
        "x int8": eager(bare) / own_in_fp16,
        "x fp16": eager(halves) / own_in_fp16,
        "graph us": own_in_graph,
        "graph x int8": replayed(bare) / own_in_graph,
        "graph x fp16": replayed(halves) / own_in_graph,
    }


def linear_layers() -> Cases:
    for inputs, outputs in LINEAR_SHAPES:
        for rows in LINEAR_ROWS:
            yield f"{inputs}x{outputs} M={rows}", linear_case(inputs, outputs, rows)


def conv_case(size: int, inputs: int, outputs: int, kernel: int, stride: int) -> Counters:
    """cuDNN gets the faster of the two layouts, and its own search among its algorithms."""
    weight, bias = torch.randn(outputs, inputs, kernel, kernel), torch.randn(outputs)
    x = torch.randn(32, size, size, inputs, device="cuda")
    own = replayed(
        checked(qj.Conv2d(weight, bias, layout="nhwc", stride=stride, padding=kernel // 2), x)
    )
    peers = []
    for layout in (torch.contiguous_format, torch.channels_last):
        tensors = [
            t.contiguous(memory_format=layout) for t in (x.permute(0, 3, 1, 2), weight.cuda())
        ]
        peers.append(replayed(partial(torch.conv2d, *tensors, None, stride, kernel // 2)))
    operations = 2 * 32 * (size // stride) ** 2 * weight.numel()
    return {"us": own, "TFLOP/s": operations / own / 1e6, "x cuDNN": min(peers) / own}


def convolutions() -> Cases:
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    for layer in RESNET_LAYERS:
        yield "{3}x{3} {1}>{2} @{0} stride {4}".format(*layer), conv_case(*layer)


def streaming(calls: list[Callable[[], Any]], size: int, bandwidth: float) -> Counters:
    own = replayed(*calls)
    return {"us": own, "of copy": size / own / bandwidth}


def batch_norms(bandwidth: float) -> Cases:
    for shape, axis in (((128, 64, 56, 56), 1), ((128, 56, 56, 64), -1), ((65_536, 512), 1)):
        for dtype in (torch.float32, torch.float16):
            channels: Any = shape[axis]
            statistics = torch.randn(channels), torch.rand(channels) + 0.5
            options: Any = {"channel_axis": axis, "dtype": dtype}
            plan = qj.BatchNorm(*statistics, **options)
            inputs = [torch.randn(shape, device="cuda", dtype=dtype) for _ in range(3)]
            name = f"batch norm {'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}"
            yield (
                name,
                streaming([checked(plan, x) for x in inputs], 2 * inputs[0].nbytes, bandwidth),
            )


def local_filters(bandwidth: float) -> Cases:
    """Copies of a layer take turns, so that the filters come from memory."""
    for size, inputs, outputs, kernel in ((32, 16, 16, 5), (63, 16, 16, 9), (16, 64, 64, 3)):
        positions = size - kernel + 1
        weight = torch.randn(positions, positions, outputs, inputs, kernel, kernel)
        plan = qj.LocalConv2d(weight, layout="nhwc", image_size=size)
        x = torch.randn(1, size, size, inputs, device="cuda")
        calls = [checked(plan, x) for _ in range(max(1, (240 << 20) // weight.nbytes))]
        name = f"local {kernel}x{kernel} {inputs}>{outputs} @{size}"
        yield name, streaming(calls, weight.nbytes, bandwidth)


def interactions(bandwidth: float) -> Cases:
    plan, x = qj.DotInteraction(27, 128), torch.randn(16_384, 27, 128, device="cuda")
    size = x.nbytes + 4 * len(x) * plan.out_features
    yield "interaction 16384x27x128", streaming([checked(plan, x)], size, bandwidth)


def creations() -> Cases:
    """No other case has these shapes, so each is compiled."""
    table = qj.EmbeddingTable.quantize(torch.randn(1000, 96))
    weight, filters = torch.randn(640, 768), torch.randn(96, 48, 3, 3)
    makers: dict[str, Callable[..., object]] = {
        "lookup": partial(qj.EmbeddingBag, table),
        "int8 linear": partial(qj.Linear, weight),
        "int4 linear in groups": partial(qj.Linear, weight, weight_type="int4", weight_group=64),
        "float16 linear": partial(qj.Linear, weight, weight_type="float16"),
        "conv2d": partial(qj.Conv2d, filters, layout="nhwc"),
        "local conv2d": partial(qj.LocalConv2d, filters[None, None], layout="nhwc", image_size=3),
        "batch norm": partial(qj.BatchNorm, torch.zeros(48), torch.ones(48)),
        "interaction": partial(qj.DotInteraction, 20, 48),
    }
    for name, make in makers.items():
        start = time.perf_counter()
        make(device="cuda")
        yield name, {"seconds": time.perf_counter() - start}
