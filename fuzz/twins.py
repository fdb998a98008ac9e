"""Runs the traffic kernels as plain Python, so that Atheris sees their branches.

With compilation off, the intrinsics do not exist, records have no attributes, and NumPy refuses a number
that machine code would cut to its field. The twins here behave as the machine code does, except that
sums wrap only when they are stored or cast.
"""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import atheris
import numpy as np

from floodline import compiled
from floodline.traffic import wire

_WATCHED = (
    "floodline.traffic.exports.decoder",
    "floodline.traffic.captures",
    "floodline.model.file",
    "floodline.model.forest",
)
_WORD = (1 << 64) - 1


def install() -> None:
    """Call this before any kernel is imported."""
    compiled.kernel = _kernel
    compiled.prefetch = lambda array, index: None
    compiled.folded_product = _folded_product
    wire.byte, wire.big16, wire.big32, wire.big64 = (_reader(size, "big") for size in (1, 2, 4, 8))
    wire.little16, wire.little32 = (_reader(size, "little") for size in (2, 4))
    with atheris.instrument_imports(include=["floodline"]):
        for name in _WATCHED:
            import_module(name)
    numpy = SimpleNamespace(**vars(np) | {"int64": _Cast("i8"), "uint64": _Cast("u8")})
    for name, module in list(sys.modules.items()):
        if name.startswith("floodline.traffic.") and {"inlined", "subroutine"} & vars(module).keys():
            module.np = numpy


class _Cast:
    """Stands for a NumPy integer type, and keeps the low bits of what does not fit."""

    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)

    def __call__(self, value: int) -> int:
        return _stored(value, self.dtype)


def _stored(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, _View):
        return value.viewed
    if dtype.kind not in "iu":
        return value
    size = 1 << 8 * dtype.itemsize
    lowest = -size // 2 if dtype.kind == "i" else 0
    return (int(value) - lowest) % size + lowest


def _loaded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.void):
        return _View(value)
    if isinstance(value, tuple):
        return type(value)(*map(_loaded, value))
    return value.item() if isinstance(value, np.generic) else value


class _View:
    """An array or a record, whose numbers are Python's. NumPy checks each index."""

    def __init__(self, viewed: Any) -> None:
        vars(self)["viewed"] = viewed

    def __len__(self) -> int:
        return len(self.viewed)

    def __getitem__(self, key: Any) -> Any:
        return _loaded(self.viewed[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        dtype = self.viewed.dtype
        self.viewed[key] = _stored(value, dtype[key] if isinstance(key, str) else dtype)

    __getattr__, __setattr__ = __getitem__, __setitem__


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    if not function.__module__.startswith("floodline.traffic."):
        return function
    return wraps(function)(lambda *arguments: function(*map(_loaded, arguments)))


def _folded_product(first: int, second: int) -> int:
    product = (first & _WORD) * (second & _WORD)
    return (product ^ product >> 64) & _WORD


def _reader(size: int, byte_order: Any) -> Callable[[_View, int, int], int]:
    def read(data: _View, at: int, end: int) -> int:
        if at + size > end:
            return 0
        if at < 0 or at + size > len(data):
            raise IndexError(f"a read of {size} bytes at {at} leaves an array of {len(data)}")
        return int.from_bytes(data.viewed[at : at + size].tobytes(), byte_order, signed=size == 8)

    return read
