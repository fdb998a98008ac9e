"""Numba decorators: how hot loops are compiled, and where the machine code is kept."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

# Without reference counting, passing arrays between helpers is free. Kernels therefore never allocate.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}
_DIGEST_BYTES = 32


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(**_OPTIONS)(function)
    if folder and not numba.config.DISABLE_JIT:
        dispatcher._cache = _KernelCache(function, folder)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a helper of a hot loop into its callers."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def shared(function: Function) -> Function:
    """A plain function that kernels can call too."""
    return cast(Function, register_jitable(error_model="numpy")(function))


def subroutine(function: Function) -> Function:
    """Compile a helper that kernels call seldom, and keep it out of their loops."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            super().__init__(function)
        finally:
            numba.config.CACHE_DIR = usual_folder
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all of its compiler and SciPy, which doubles a short run.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Each file ends in a digest, which pickle ignores. A kernel whose file is damaged is compiled again."""

    def load(self, key: Any) -> Any:
        # An index that was begun again, or by two processes at once, may name another kernel's file.
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next run its time
            super().save(key, (key, data))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BytesIO]:
        yield (content := BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + hashlib.sha256(content.getvalue()).digest())


def _is_whole(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


@cache
def _cache_folder(package: Path) -> Path | None:
    # Numba checks only a kernel's own file for changes, not the helpers and constants it took from others.
    root = Path(__file__).parent
    folders = {package, root / "traffic", *(above for above in package.parents if root in above.parents)}
    sources = {Path(__file__), *(source for folder in folders for source in folder.glob("*.py"))}
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache / "floodline") / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


class _CompileNotice(event.Listener):  # type: ignore[misc]
    told = False

    def on_start(self, compiling: Any) -> None:
        function = compiling.data["dispatcher"].py_func
        if self.told or not function.__module__.startswith("floodline."):
            return
        self.told = True
        if _cache_folder(Path(function.__code__.co_filename).parent):
            log.warning(
                "Compiling Floodline for this processor. This happens once, in about a minute at most."
            )
        else:
            log.warning("Compiling Floodline. Set NUMBA_CACHE_DIR to a writable folder to keep the result.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the processor's cache. Never faults, whatever the index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        word = cgutils.int32_t
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def folded_product(typing_context: Any, first: Any, second: Any) -> Any:
    """The two halves of a 128-bit product, XORed: the cheapest way to mix two words well."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return numba.uint64(numba.uint64, numba.uint64), emit
