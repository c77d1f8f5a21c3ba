"""A user's Equinox module as a pytree of floats."""

import dataclasses
import inspect
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray


@dataclasses.dataclass(frozen=True)
class _Constant:
    """An array of integers, booleans or keys, in a form that JAX can hash and compare."""

    content: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    key_impl: Any

    @classmethod
    def of(cls, array: Any) -> "_Constant":
        is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(array) if is_key else array)
        impl = jax.random.key_impl(array) if is_key else None
        return cls(data.tobytes(), data.shape, data.dtype, impl)

    def array(self) -> Array:
        data = jnp.asarray(np.frombuffer(self.content, self.dtype).reshape(self.shape))
        return data if self.key_impl is None else jax.random.wrap_key_data(data, impl=self.key_impl)


class Network(eqx.Module):
    """Any Equinox module, split so that only its floating-point arrays are leaves."""

    parameters: Any
    skeleton: Any = eqx.field(static=True)

    @property
    def module(self) -> Any:
        def thawed(leaf: Any) -> Any:
            return leaf.array() if isinstance(leaf, _Constant) else leaf

        with jax.ensure_compile_time_eval():
            return eqx.combine(self.parameters, jax.tree.map(thawed, self.skeleton))

    @property
    def drops_out(self) -> bool:
        def is_dropout(node: Any) -> bool:
            return isinstance(node, eqx.nn.Dropout)

        layers = filter(is_dropout, jax.tree.leaves(self.module, is_leaf=is_dropout))
        return any(not layer.inference and (eqx.is_array(layer.p) or layer.p) for layer in layers)

    def argument(self, name: str) -> inspect.Parameter | None:
        """That keyword of the module's `__call__`, if it takes it."""
        return inspect.signature(self.module.__call__).parameters.get(name)

    def __call__(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        """In inference mode, however the module is told of that."""
        options = {"inference": True} if self.argument("inference") else {}
        return self._run(eqx.nn.inference_mode(self.module), point, None, **options)

    def in_training(self, point: Float[Array, " d"], key: PRNGKeyArray) -> Float[Array, " k"]:
        return self._run(self.module, point, key if self.drops_out else None)

    def _run(self, module: Any, point: Array, key: PRNGKeyArray | None, **options: Any) -> Array:
        declared = self.argument("key")
        if key is not None or (declared and declared.default is declared.empty):
            options["key"] = jax.random.key(0) if key is None else key
        with jax.default_matmul_precision("highest"):
            return jnp.ravel(module(point, **options))


def split_network(module: Any) -> Network | None:
    if module is None:
        return None
    if isinstance(module, type) or not callable(module):
        raise TypeError(f"`model` must be an instance of an Equinox module, not {module!r}.")
    parameters, rest = eqx.partition(module, eqx.is_inexact_array)
    return Network(
        jax.tree.map(lambda leaf: leaf.copy() if type(leaf) is np.ndarray else leaf, parameters),
        jax.tree.map(lambda leaf: _Constant.of(leaf) if eqx.is_array(leaf) else leaf, rest),
    )
