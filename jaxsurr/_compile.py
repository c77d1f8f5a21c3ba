"""How hard XLA works on a program, and how many programs are kept.

Optimised code takes several times longer to compile. That is wasted on small work, until it is
repeated. JAX takes such options only outside every transformation, so only eager verbs choose.
"""

import collections
import contextlib
import contextvars
import enum
import functools
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.core import eval_context
from jax.extend.core import get_opaque_trace_state

Result = TypeVar("Result")


class Effort(enum.IntEnum):
    LEAST = 0
    SOME = 1
    FULL = 2


REPEATED = 12
"""From this call on, a verb compiles fully for that structure at any size: it is in a loop."""

_MAX_MEMORY_MAPS = 40_000
"""Each compiled kernel takes some, and Linux ends a process that needs more than 65,530."""
_MAPS = Path("/proc/self/maps")

_effort: contextvars.ContextVar[Effort | None] = contextvars.ContextVar("effort", default=None)
_calls: collections.Counter[Hashable] = collections.Counter()
_programs: list[Any] = []

with eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether no `jit`, `vmap` or `grad` encloses the caller, even one that sees only constants."""
    return get_opaque_trace_state() == _TOP_LEVEL


def is_hurried() -> bool:
    """Whether a program would be compiled for the shortest wait, and not the fastest run."""
    return is_eager() and _effort.get() is not Effort.FULL


def is_repeated(work: Hashable) -> bool:
    """Counts a user's call. What a verb does on its own behalf is not counted."""
    if _effort.get() is not None:
        return False
    if len(_calls) > 10_000:
        _calls.clear()
    _calls[work] = calls = _calls[work] + 1
    return calls >= REPEATED


@contextlib.contextmanager
def compiling(
    work: Hashable | None, effort: Effort = Effort.LEAST, most: Effort = Effort.FULL
) -> Iterator[None]:
    """Programs in this block get that effort, or the enclosing block's, or full for a repeat."""
    if work is not None and is_eager() and is_repeated(work):
        effort = Effort.FULL
    token = _effort.set(min(max(effort, _effort.get() or Effort.LEAST), most))
    try:
        yield
    finally:
        _effort.reset(token)


def _options(effort: Effort) -> dict[str, Any]:
    # XLA prefers 256 bits even on a CPU with AVX-512, where kernel sums then take twice as long.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if effort is Effort.FULL:
        return options
    options |= {
        "xla_backend_optimization_level": int(effort),
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_parallel_codegen_split_count": 1,
    }
    older = jax.__version_info__ < (0, 11)
    return options | {"xla_cpu_use_fusion_emitters": False} if older else options


def compiled(
    function: Callable[..., Result],
    static_argnums: int | tuple[int, ...] = (),
    effort: Effort | None = None,
) -> Callable[..., Result]:
    """`jax.jit`, by default with the effort of the enclosing `compiling`, or else the least."""
    traced: list[None] = []

    @functools.wraps(function)
    def noted(*arguments: Any) -> Any:
        traced[:] = [None]
        return function(*arguments)

    jits = {
        each: jax.jit(
            noted,
            static_argnums=static_argnums,
            compiler_options=None if each is None else _options(each),
        )
        for each in (*Effort, None)
    }
    _programs.extend(jits.values())

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if not is_eager():
            return jits[None](*arguments)
        chosen = (_effort.get() or Effort.LEAST) if effort is None else effort
        result = jits[chosen if jax.default_backend() == "cpu" else None](*arguments)
        if traced:
            traced.clear()
            _free_programs()
        return result

    return run


def _free_programs() -> None:
    """Drops jaxsurr's programs, and no others, before the process runs out of memory maps."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MAX_MEMORY_MAPS:
        for program in _programs:
            program.clear_cache()
