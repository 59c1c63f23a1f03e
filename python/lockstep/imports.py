"""Runs a function when the user's program has imported a module, without importing it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Every Python process of the command loads this file: keep it light.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Finder:
    """Lets the other finders find the module, and calls `action` after its loader has run it."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name, self.action, self.searching = name, action, False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        run = spec.loader.exec_module

        def run_then_act(module: ModuleType) -> None:
            run(module)
            if module.__name__ == name and self in sys.meta_path:
                # A new list, since another thread may be going through the old one.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                self.action()

        spec.loader.exec_module = run_then_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` once `sys.modules[name]` is whole: now, if it has been imported."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))
