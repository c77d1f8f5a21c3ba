"""A user's own network and optimiser."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("neural")

X = points(200, 1)
LINE = eqx.nn.Linear(1, 1, key=jax.random.key(0))


def slope(network, **settings):
    model = js.fit(js.NeuralStructure(network, **settings), X, X[:, 0])
    return float(model([1.0]) - model([0.0]))


def test_dropout_is_on_in_training_alone():
    # Dropping half of an input and doubling the rest halves the best slope.
    network = eqx.nn.Sequential([eqx.nn.Dropout(0.5), LINE])
    assert slope(network) == pytest.approx(0.5, abs=0.02)
    assert slope(eqx.nn.inference_mode(network)) == pytest.approx(1, abs=1e-3)


def test_dropout_is_off_in_predictions_however_it_is_told():
    class ByKey(eqx.Module):
        dropout: eqx.nn.Dropout
        line: eqx.nn.Linear

        def __call__(self, x, key=None):
            return self.line(self.dropout(x, key=key, inference=key is None))

    class ByArgument(ByKey):
        def __call__(self, x, key=None, inference=False):
            return self.line(self.dropout(x, key=key, inference=inference))

    for kind in ByKey, ByArgument:
        assert slope(kind(eqx.nn.Dropout(0.5), LINE)) == pytest.approx(0.5, abs=0.02)


def test_dropout_that_gets_no_key_is_refused():
    class Keyless(eqx.Module):
        dropout: eqx.nn.Dropout

        def __call__(self, x):
            return self.dropout(x)

    with pytest.raises(TypeError, match="takes no `key`"):
        js.NeuralStructure(Keyless(eqx.nn.Dropout()))


class Selecting(eqx.Module):
    line: eqx.nn.Linear
    columns: jax.Array
    key: jax.Array

    def __call__(self, x):
        return self.line(x[self.columns])


def test_arrays_of_integers_are_part_of_the_network(tmp_path):
    x = points(40)
    for column in 0, 1, 1:
        structure = js.NeuralStructure(Selecting(LINE, jnp.array([column] * 1), jax.random.key(1)))
        model = js.fit(structure, x, x[:, column])
        assert_close(model(x), x[:, column], 1e-2)
    js.save(tmp_path / "model", model)
    assert js.load(tmp_path / "model", structure=structure) == model


def test_optax_labels_refer_to_the_users_module():
    def labels(module):
        return eqx.tree_at(lambda m: (m.weight, m.bias), module, ("frozen", "trained"))

    optimiser = optax.partition({"frozen": optax.set_to_zero(), "trained": optax.sgd(0.1)}, labels)
    standardised = 12**0.5 * X.std() / np.ptp(X)
    assert slope(LINE, opt=optimiser) == pytest.approx(float(LINE.weight[0, 0]) * standardised)
