"""The GPU as PyCUDA shows it: its primary context, one stream, its memory and loaded modules.

All work goes through the one stream, so a value may be used, and memory reused, as soon as the
work before it is queued.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graphcore.backends.cuda import nvrtc
from graphcore.backends.cuda.memory import MIN_SPARE, Block, Pool, roomy
from graphcore.backends.cuda.modules import Modules
from graphcore.errors import BackendError, OutOfMemoryError
from graphcore.ir.dtypes import Array
from graphcore.runtime.arenas import SMALL_BYTES, ArenaPool
from graphcore.runtime.interrupts import uninterrupted
from graphcore.runtime.ranks.placement import own_gpu

Result = TypeVar("Result")

_NON_BLOCKING = 1
"""The stream does not wait for what other libraries put on the default one."""

MAX_RETURNED = 128
"""Outputs that other libraries drop are reused in batches, since that waits for every stream."""

_MAX_BYTES = 1 << 62
"""No GPU has as much, and PyCUDA cannot pass on a size of over 64 bits."""

_EXIT_SECONDS = 5
"""How long an exit waits for memory to be freed. A forked child might else wait for ever."""

_FORKED = (
    "CUDA does not survive a fork, and this process was forked after it was used. Start processes "
    "with multiprocessing.get_context('spawn'), or fork before compiling for cuda"
)
_USE_CPU = "or compile with backend='numba' to run on the CPU"

_opening = threading.Lock()
_opener: int | None = None
"""The process that has opened the GPU, or is doing so."""
_device: Device | None = None


def current() -> Device:
    """Returns the GPU, opened at first use. If there is none to use, the error says what to do."""
    global _device, _opener
    if _opener not in (None, os.getpid()):
        raise BackendError(_FORKED)
    if _device is None:
        cuda, _opener = _driver(), os.getpid()
        with _opening:
            try:
                _device = _device or _open(cuda)
            finally:
                _opener = os.getpid() if _device else None
    _device.check()
    return _device


class Device:
    """The GPU's context, stream and memory. Use its methods inside `run`, for the context."""

    def __init__(self, cuda: Any, ordinal: int, architecture: str) -> None:
        # PyCUDA's destructors call the driver, and abort if that fails, as it does after a fork or
        # a fault. So this object holds all of PyCUDA's, and is never destroyed, even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.cuda, self.ordinal, self.architecture = cuda, ordinal, architecture
        gpu = cuda.Device(ordinal)
        self.processors: int = gpu.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT)
        self._context = gpu.retain_primary_context()
        self._fault: str | None = None
        self._memory = Pool(cuda.mem_alloc, lambda allocation: allocation.free())
        self._pinned = Pool(
            lambda nbytes: cuda.pagelocked_empty(nbytes, np.uint8), lambda array: array.base.free()
        )
        self._arenas = ArenaPool(
            lambda nbytes, outgrown: self.allocate(nbytes, grows=bool(outgrown)),
            on_free=self._release_from_any_thread,
        )
        self._stagings = ArenaPool(
            lambda nbytes, outgrown: self.pin(roomy(nbytes)), on_free=self._release_from_any_thread
        )
        self.modules = Modules(cuda)
        self._timing, self._releasing = threading.Lock(), threading.Lock()
        # PyCUDA aborts if the exit stops a thread that has the context.
        atexit.register(self._releasing.acquire, timeout=_EXIT_SECONDS)
        self._events: list[Any] = []
        self.returned: deque[tuple[int, object]] = deque()
        """Arrays, with their bytes, that other libraries have dropped but may yet have work on."""
        self.stream: Any = None
        self.stream = self.run(cuda.Stream, _NON_BLOCKING)

    def check(self) -> None:
        if _opener != os.getpid():
            raise BackendError(_FORKED)
        if self._fault:
            raise self._lost()

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs `function` in the context, with the driver's errors turned into ours.

        Ctrl-C waits: it could leave a step half made, or the context pushed, which aborts at exit.
        """
        self.check()
        try:
            return uninterrupted(partial(self._in_context, function, arguments))
        except self.cuda.Error as error:
            if self._fault:
                raise self._lost() from error
            notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
            if isinstance(error, self.cuda.MemoryError):
                raise _full(error, notes) from error
            raise BackendError(
                f"CUDA refused a call ({error}).{notes} Check the GPU with nvidia-smi and try "
                f"again, {_USE_CPU}"
            ) from error

    def allocate(self, nbytes: int, grows: bool = False) -> Block:
        """Allocates device memory, at `int(block.handle)`. What `grows` may get spare room."""
        if grows:
            with contextlib.suppress(OutOfMemoryError):
                return self.allocate(roomy(nbytes))
        try:
            return self._take(self._memory, min(nbytes, _MAX_BYTES))
        except self.cuda.MemoryError:
            free, total = self.cuda.mem_get_info()
            raise OutOfMemoryError(
                f"the GPU is out of memory: {nbytes:,} more bytes are needed, and {free:,} of its "
                f"{total:,} are free. Use smaller sizes, or delete programs and graphs that are "
                "no longer needed. A call takes its inputs, its outputs and `program.scratch_bytes`"
            ) from None

    def pin(self, nbytes: int) -> Block:
        """Allocates page-locked host memory, as an array of bytes in `block.handle`."""
        try:
            return self._take(self._pinned, nbytes)
        except self.cuda.MemoryError:
            raise OutOfMemoryError(
                f"the host cannot lock {nbytes:,} more bytes for the GPU; free some of its memory"
            ) from None

    def lend(
        self, arena_bytes: int, staging_bytes: int, call: Callable[[Block, Block], Result]
    ) -> Result:
        """Runs `call` with an arena and some page-locked memory, which later calls may reuse."""

        def with_arena(arena: Block) -> Result:
            if staging_bytes > SMALL_BYTES:
                return self._stagings.lend(staging_bytes, partial(call, arena))
            self._stagings.count_small_call()
            return call(arena, self.pin(roomy(staging_bytes)))

        if arena_bytes > SMALL_BYTES:
            return self._arenas.lend(arena_bytes, with_arena)
        self._arenas.count_small_call()
        return with_arena(self.allocate(arena_bytes, grows=True))

    def release(self) -> None:
        """Gives the driver back all the memory that is kept for reuse."""
        self._take_back()
        self._arenas.spare.clear()
        self._stagings.spare.clear()
        self._release_blocks()

    def upload(self, address: int, array: Array) -> None:
        """Queues a copy of a C-ordered array."""
        if array.size:
            self.cuda.memcpy_htod_async(address, _bytes(array), self.stream)

    def download(self, array: Array, address: int) -> None:
        """Queues a copy into a C-ordered array."""
        if array.size:
            self.cuda.memcpy_dtoh_async(_bytes(array), address, self.stream)

    def launcher(self, source: str, name: str, formats: str) -> Callable[..., None]:
        """Returns what queues a loaded function, given the grid, block, stream and arguments."""
        function = self.modules[source].get_function(name).prepare(formats)
        launch: Callable[..., None] = function.prepared_async_call
        return launch

    @contextlib.contextmanager
    def events(self, count: int) -> Iterator[list[Any]]:
        """Lends events to one thread at a time."""
        with self._timing:
            while len(self._events) < count:
                self._events.append(self.cuda.Event())
            yield self._events[:count]

    def _take(self, pool: Pool, nbytes: int) -> Block:
        with contextlib.suppress(self.cuda.MemoryError):
            return pool.take(nbytes)
        self.release()
        return pool.take(nbytes)

    def _release_blocks(self) -> None:
        self._memory.release()
        self._pinned.release()

    def _release_from_any_thread(self) -> None:
        """Frees the blocks of arenas that have gone unused. A failure is left for the next call."""
        if not self._fault and self._releasing.acquire(blocking=False):
            try:
                with contextlib.suppress(self.cuda.Error):
                    self._in_context(self._release_blocks, ())
            finally:
                self._releasing.release()

    def _in_context(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        self._context.push()
        try:
            if self.returned and self._has_enough_returned():
                self._take_back()
            result = function(*arguments)
            self._memory.trim()
            self._pinned.trim()
            return result
        except BaseException:
            self._drain()
            raise
        finally:
            self._pop()

    def _has_enough_returned(self) -> bool:
        sizes = [nbytes for nbytes, _ in list(self.returned)]
        return len(sizes) >= MAX_RETURNED or sum(sizes) >= MIN_SPARE

    def _take_back(self) -> None:
        """Waits for every stream, and only then lets the memory that was lent be reused."""
        if self.returned:
            taken = []
            with contextlib.suppress(IndexError):
                while True:
                    taken.append(self.returned.popleft())
            self.cuda.Context.synchronize()

    def _drain(self) -> None:
        """Waits, as queued work may use arrays that are about to go. Only a fault makes it fail."""
        try:
            if self.stream:
                self.stream.synchronize()
        except self.cuda.Error as error:
            self._fault = self._fault or str(error)

    def _pop(self) -> None:
        try:
            self.cuda.Context.pop()
        except self.cuda.Error as error:
            self._fault = self._fault or str(error)
            # PyCUDA takes a detached context off a thread's stack when it next looks there.
            with contextlib.suppress(self.cuda.Error):
                self._context.detach()
            self.cuda.Context.get_current()

    def _lost(self) -> BackendError:
        return BackendError(
            f"the GPU failed ({self._fault}), and CUDA cannot be used again in this process. "
            "Restart it, and load the variables from a checkpoint. If it fails again, run it "
            "under compute-sanitizer to find the kernel at fault"
        )


def _full(error: Exception, notes: str = "") -> OutOfMemoryError:
    """Makes the error for a driver that lacks memory for its context, modules or launches."""
    return OutOfMemoryError(
        f"the GPU is out of memory ({error}).{notes} See with nvidia-smi what holds it, and free "
        f"some, {_USE_CPU}"
    )


def _bytes(array: Array) -> Array:
    """Views an array as bytes, since Python's buffers have no format for bfloat16."""
    return array.reshape(-1).view(np.uint8)


def _driver() -> Any:
    try:
        return importlib.import_module("pycuda.driver")
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            raise BackendError(f"the cuda backend needs PyCUDA; {nvrtc.INSTALL}") from None
        raise BackendError(
            f"PyCUDA cannot load NVIDIA's driver ({error}); install the driver, {_USE_CPU}"
        ) from None


def _open(cuda: Any) -> Device:
    try:
        cuda.init()
        ordinal = own_gpu(cuda.Device.count())
        architecture = "sm_{}{}".format(*cuda.Device(ordinal).compute_capability())
        _check_versions(architecture, cuda.get_driver_version() // 1000)
        return Device(cuda, ordinal, architecture)
    except cuda.MemoryError as error:
        raise _full(error) from None
    except cuda.Error as error:
        raise BackendError(
            f"CUDA finds no GPU to use ({str(error) or 'the driver gives no reason'}); check that "
            f"nvidia-smi lists one and that CUDA_VISIBLE_DEVICES does not hide it, {_USE_CPU}"
        ) from None


def _check_versions(architecture: str, driver: int) -> None:
    major, minor = nvrtc.version()
    if driver < major:
        raise BackendError(
            f"NVIDIA's driver is for CUDA {driver}, and cannot load what NVRTC {major}.{minor} "
            f"compiles; upgrade the driver, or for CUDA 12 {nvrtc.INSTALL_12}, {_USE_CPU}"
        )
    if architecture not in (known := nvrtc.architectures()):
        raise BackendError(
            f"the GPU is {architecture}, but NVRTC {major}.{minor} compiles for {known[0]} to "
            f"{known[-1]}; for sm_70 {nvrtc.INSTALL_12}. Else choose another GPU with "
            f"CUDA_VISIBLE_DEVICES, {_USE_CPU}"
        )
