"""Neural networks, from Equinox, trained by Optax."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate
from .._data.samples import Samples
from .._data.settings import require_integer
from .._numerics.linalg import dot, solve_definite
from .._numerics.pointwise import tiled
from .._numerics.scaling import standardise, weighted_mean
from .network import Network, split_network

_WIDTH = 32
_LEARNING_RATE = 0.02
_RIDGE = 1e-7


_call_in_tiles = tiled(lambda network, point: network(point), lambda _: 4 * _WIDTH)


class NeuralSurrogate(AbstractSurrogate):
    network: Network
    x_mean: Float[Array, " d"]
    x_factors: Float[Array, " d"]
    y_mean: Float[Array, " k"]
    y_scale: Float[Array, " k"]

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        standard = _call_in_tiles(self.network, (point - self.x_mean) * self.x_factors)
        return self.y_mean + self.y_scale * standard


class NeuralStructure(AbstractStructure[NeuralSurrogate]):
    """A network trained on standardised data, with every sample in every step.

    Args:
        model: An Equinox module from one point to its outputs, with its starting weights.
            Its dropout is on in training, which passes it a `key=`, and off in predictions.
            By default a perceptron with two hidden layers, whose last layer is finally solved
            exactly if the loss is the default too.
        loss: `loss(prediction, target)` for one sample. By default the squared error.
        opt: An Optax optimiser, whose parameters are `equinox.filter(model, is_inexact_array)`.
            By default Adam, at a rate that decays to 0.
        n_epochs: The number of steps.
    """

    model: Network | None = eqx.field(default=None, converter=split_network)
    loss: Callable[[Array, Array], Array] | None = eqx.field(default=None, static=True)
    opt: Any = eqx.field(default=None, static=True)
    n_epochs: int = eqx.field(default=300, static=True)

    def validate(self) -> None:
        require_integer("n_epochs", self.n_epochs, 1)
        if self.opt is not None and not hasattr(self.opt, "update"):
            raise TypeError("`opt` must be an Optax optimiser, such as optax.adam(1e-3).")
        if self.model and self.model.drops_out and not self.model.argument("key"):
            raise TypeError(
                "`model` has dropout, but its __call__ takes no `key`. Pass one on to the dropout, "
                "or turn that off with equinox.nn.inference_mode(model)."
            )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"model": self.model and self.model.module}

    def failure_advice(self) -> str:
        return "Training diverged. Lower the learning rate of `opt`."

    def fit(self, samples: Samples, key: PRNGKeyArray) -> NeuralSurrogate:
        # Inputs spread evenly over their range get a deviation of 1. The range is that of all
        # levels, so a correction does not magnify an input in which its own samples barely vary.
        x_mean = weighted_mean(samples.x, samples.weights)
        x_factors = 12**0.5 * samples.inverse_ranges
        x = (samples.x - x_mean[None]) * x_factors[None]
        y, y_mean, y_scale = standardise(samples.y, samples.weights)
        shares = samples.weights / samples.weights.sum()

        network = self._train(self.start(x.shape[1], y.shape[1], key), x, y, shares, key)
        if self.model is None and self.loss is None:
            network = _solve_last_layer(network, x, y, shares)
        return NeuralSurrogate(network, x_mean, x_factors, y_mean, y_scale)

    def start(self, inputs: int, outputs: int, key: PRNGKeyArray) -> Network:
        network = self.model or split_network(
            eqx.nn.MLP(inputs, outputs, _WIDTH, 2, _squash, key=key)
        )
        network = jax.tree.map(lambda leaf: leaf.astype(float), network)
        try:
            produced = jax.eval_shape(network, jnp.zeros(inputs)).size
        except (TypeError, ValueError) as error:
            raise ValueError(f"`model` cannot take a point of {inputs} inputs: {error}") from error
        if produced != outputs:
            raise ValueError(f"`model` gives {produced} outputs, but y has {outputs}.")
        return network

    def _train(
        self, network: Network, x: Array, y: Array, shares: Array, key: PRNGKeyArray
    ) -> Network:
        import optax  # slow to import, and only this structure needs it

        rate = optax.cosine_decay_schedule(_LEARNING_RATE, self.n_epochs)
        # `eps_root` keeps the derivative through training finite where a gradient is 0.
        optimiser = optax.with_extra_args_support(self.opt or optax.adam(rate, eps_root=1e-6))
        loss = self.loss or optax.squared_error

        # Optax sees the user's own tree, which masks and labels refer to.
        def total_loss(epoch: Array, parameters: Any) -> Array:
            def one(point: Array, target: Array, row: Array) -> Array:
                own_key = jax.random.fold_in(jax.random.fold_in(key, epoch), row)
                trained = Network(parameters, network.skeleton)
                return jnp.mean(loss(trained.in_training(point, own_key), target))

            # Absent rows are not counted, so that they do not change the others' dropout.
            losses = jax.vmap(one)(x, y, jnp.cumsum(shares > 0))
            return dot(shares, jnp.where(shares > 0, losses, 0))

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def step(carry: tuple[Any, Any], epoch: Array) -> tuple[tuple[Any, Any], None]:
            (parameters, state), objective = carry, functools.partial(total_loss, epoch)
            value, gradient = jax.value_and_grad(objective)(parameters)
            extras = {"value": value, "grad": gradient, "value_fn": objective}
            changes, state = optimiser.update(gradient, state, parameters, **extras)
            return (optax.apply_updates(parameters, changes), state), None

        start = network.parameters, optimiser.init(network.parameters)
        return Network(lax.scan(step, start, jnp.arange(self.n_epochs))[0][0], network.skeleton)


def _squash(x: Array) -> Array:
    """A smooth step like `tanh`, which XLA computes far more slowly in float64."""
    return x / jnp.sqrt(1 + x * x)


def _solve_last_layer(network: Network, x: Array, y: Array, shares: Array) -> Network:
    """Corrects the output layer by ridge regression, which Adam would take long to match."""
    *hidden, last = network.module.layers
    features = x
    for layer in hidden:
        features = _squash(dot(features, layer.weight.T) + layer.bias[None])
    features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    weighted = features.T * shares[None]
    ridge = max(_RIDGE, 100 * float(jnp.finfo(x.dtype).eps)) * jnp.eye(_WIDTH + 1)
    change = solve_definite(
        dot(weighted, features) + ridge, dot(weighted, y - jax.vmap(network)(x))
    )
    return eqx.tree_at(
        lambda n: (n.parameters.layers[-1].weight, n.parameters.layers[-1].bias),
        network,
        (last.weight + change[:-1].T, last.bias + change[-1]),
    )
