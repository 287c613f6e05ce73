"""Moves single tensors into and out of plans and model files, each in its own type."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import quantjit as qj
from quantjit._arrays import Array

_TYPE_NAMES = {"bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64"}
_TYPE_NAMES |= {"int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "complex64": "C64"}
_TYPE_NAMES |= {"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64"}
_TYPE_NAMES |= {"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2", "float8_e8m0fnu": "F8_E8M0"}
_TYPE_NAMES |= {"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ"}
_TORCH_NAMES = {stored: name for name, stored in _TYPE_NAMES.items()}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def entry_name(module_name: str) -> str:
    """The name of a module's entry in a file."""
    return module_name or "model"


def tensor_of(array: Array | Tensor) -> Tensor:
    """A plan on a GPU returns a tensor already."""
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.kind == "f":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def bytes_of(tensor: Tensor) -> Array:
    values = tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1)
    if values.stride(0) != 1:  # A single element counts as contiguous whatever its stride.
        values = values.clone(memory_format=torch.contiguous_format)
    array: Array = values.view(torch.uint8).numpy()
    return array


def has_plain_memory(tensor: Tensor) -> bool:
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not tensor.is_nested and not is_wrapper


def why_unstorable(tensor: Tensor) -> str | None:
    if tensor.is_meta:
        return "it is on the meta device"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "it is sparse or nested"
    if not has_plain_memory(tensor):
        return f"it is a {type(tensor).__name__}"
    return None if dtype_name(tensor.dtype) in _TYPE_NAMES else f"it is {tensor.dtype}"


def add_tensor(writer: Any, name: str, tensor: Tensor) -> None:
    if reason := why_unstorable(tensor):
        raise TypeError(f"{name} cannot be saved: {reason}")
    writer.add_bytes(name, _TYPE_NAMES[dtype_name(tensor.dtype)], bytes_of(tensor), tensor.shape)


def read_tensor(file: qj.ModelFile, name: str) -> Tensor:
    """A copy of a plain tensor, or the values of a table that the command-line tool made of one."""
    entry = file[name]
    if entry.kind == "table":
        return torch.from_numpy(file.table(name).dequantize())
    if entry.kind != "tensor" or entry.format not in _TORCH_NAMES:
        raise ValueError(
            f"{name} is a {entry.format} {entry.kind}, but the model has a tensor there"
        )
    tensor = torch.empty(
        entry.shape, dtype=getattr(torch, _TORCH_NAMES[entry.format]), device="cpu"
    )
    file._file.read_into(name, bytes_of(tensor))
    return tensor
