"""Importing this turns JAX's 64-bit mode on, unless the user has set `JAX_ENABLE_X64`.

Kernel systems need float64, and JAX's default of float32 would lose accuracy quietly.
"""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
