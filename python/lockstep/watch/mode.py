"""The dispatch mode, which sees each op of each thread after autograd and autocast.

It lies at the bottom of the stack of modes, and is pushed without `with`, so that none of the flags
by which PyTorch's Python code knows of a mode is set. While it handles an op it is off the stack,
so the copies that it makes are neither seen nor differentiated.
"""

from __future__ import annotations

import atexit
import functools
import threading
from typing import Any

import torch
from torch._C import DispatchKey
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import TorchDispatchMode

from .. import calls
from . import copies
from .observer import Observer, switched_on
from .ops import Kind, Op, tensors_in
from .ranks import Ranks
from .recorder import Recorder

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_BELOW_MODES = torch._C._dispatch_keyset_full_after(DispatchKey.Python)
_TRACER = torch._C._parse_dispatch_key("Tracer")
_other_modes = torch._C._len_torch_dispatch_stack
_tracing = torch._C._get_tracing_state


class Watch(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import Dynamo. `install` marks the code instead.

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._ops: dict[int, Op] = {}
        self._ranks = Ranks(recorder)
        self._outputs = self._ranks.collectives.outputs
        self._observer = Observer(recorder)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            return self._handle(func, types, args, kwargs or {})
        except BaseException as error:
            self._recorder.sources.hide_frames(error)
            raise

    def _handle(self, func: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _other_modes():  # Only those of tracing lie below this one, and they compute nothing.
            return func(*args, **kwargs)
        if _tracing():  # torch.jit.trace would take the recorder's ops for the script's.
            if func is not torch.ops.aten.convolution.default:
                return func(*args, **kwargs)
            self._unjudged(str(func), args, "it ran under torch.jit.trace")
            with switched_on((_TRACER,)):  # The trace holds the op inside this one.
                return func(*args, **kwargs)
        recorder = self._recorder
        recorder.sources.note_nodes()
        if self._observer.results:
            self._observer.hook_node()
        op = self._ops.get(id(func))
        if op is None:
            if isinstance(func, torch._ops.HigherOrderOperator):
                self._unjudged(f"higher_order.{func.name()}", args, "its insides cannot be seen")
                return func(*args, **kwargs)
            op = self._ops[id(func)] = Op(func)
        if types and not _PLAIN.issuperset(types):
            return self._ranks.subclass_call(op, types, args, kwargs)
        kind = op.kind
        if kind is Kind.IGNORED:
            return op.run(*args, **kwargs)
        if self._outputs.pending:
            self._outputs.before_op([args, kwargs])
        if kind is Kind.KERNEL:
            result = self._kernel(op, args, kwargs)
            if op.detours:
                self._observer.note(op, args, result)
            return result
        if kind is Kind.COLLECTIVE:
            return self._ranks.collectives.call(op, args, kwargs)
        if kind is Kind.CUSTOM:
            self._unjudged(op.name, args, "it is a custom op; lockstep.check can judge it")
        return self._look_inside(op, args, kwargs)

    def _kernel(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        signature = recorder.sampler.find(op.signature(args, kwargs))
        if not signature.count:
            signature.complex = any(tensor.is_complex() for tensor in tensors_in([args, kwargs]))
        signature.count += 1
        if signature.complex:
            self._unjudged(op.name, args, "complex numbers cannot be recorded")
            with switched_on():
                return op.run(*args, **kwargs)
        if signature.count >= signature.due or signature.case is None:
            return copies.record(recorder, op, signature, args, kwargs)
        recorder.counts[signature.case] += 1
        return op.run(*args, **kwargs)

    def _unjudged(self, name: str, args: tuple[Any, ...], why: str) -> None:
        types = calls.type_names(tensor.dtype for tensor in tensors_in(args))
        self._recorder.count(name, types)
        self._recorder.unknown(name, types, why)

    def _look_inside(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs the kernel that the dispatcher would run next, with the mode on."""
        keys = [torch._C._dispatch_keys(tensor) for tensor in tensors_in([args, kwargs])]
        if not keys:
            return op.run(*args, **kwargs)
        below = functools.reduce(lambda a, b: a | b, keys) & _BELOW_MODES
        with self._observer.inside(op), self._recorder.resumed():
            return op.func.redispatch(below, *args, **kwargs)


def _pass_higher_order_ops() -> None:
    """PyTorch 2.8 wants a rule for each of them and each mode."""
    dispatch = torch._ops.HigherOrderOperator.dispatch

    def dispatch_with_rule(op: Any, /, key: Any, *args: Any, **kwargs: Any) -> Any:
        rule = lambda mode, *args, **kwargs: mode.__torch_dispatch__(op, (), args, kwargs)  # noqa: E731
        op.python_key_table.setdefault(Watch, rule)
        return dispatch(op, key, *args, **kwargs)

    torch._ops.HigherOrderOperator.dispatch = dispatch_with_rule


def install(recorder: Recorder) -> None:
    skip = eval_frame._FrameAction.SKIP
    strategy = eval_frame._FrameExecStrategy(skip, skip)
    eval_frame.set_code_exec_strategy(Watch.__torch_dispatch__.__code__, strategy)
    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        _pass_higher_order_ops()
    recorder.mode = Watch(recorder)
    torch._C._push_on_torch_dispatch_stack(recorder.mode)
    atexit.register(recorder.leave)
    if threading.current_thread() is not threading.main_thread():
        recorder.caveat(
            "Another thread imported PyTorch first, so the main thread was not watched."
        )

    run_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_watched(thread: threading.Thread) -> None:
        torch._C._push_on_torch_dispatch_stack(recorder.mode)
        try:
            run_thread(thread)
        finally:
            recorder.leave()
            recorder.sources.forget_thread()

    threading.Thread._bootstrap_inner = run_watched  # type: ignore[attr-defined]
