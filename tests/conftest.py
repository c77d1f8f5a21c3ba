import gc
import os
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy loads; each worker has one core

import jax
import pytest
from hypothesis import HealthCheck, Phase, settings

# The suite compiles thousands of small programs, so it trades their speed for compilation time.
QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
QUICK += " --xla_llvm_disable_expensive_passes=true --xla_cpu_prefer_vector_width=512"
if version("jaxlib").startswith("0.10."):
    QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK)
os.environ.setdefault("MPLBACKEND", "agg")

# Tracing makes millions of objects that live on, and collections would keep visiting them.
gc.set_threshold(200_000, 50, 1000)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "quick",
    max_examples=8,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def recording(suffix):
    seen = []

    def note(event, duration, **details):
        if event.endswith(suffix):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield seen
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def traces():
    """A list that grows whenever JAX traces a function."""
    yield from recording("jaxpr_trace_duration")


@pytest.fixture
def compilations():
    """A list that grows whenever XLA compiles a program."""
    yield from recording("backend_compile_duration")


@pytest.fixture(autouse=True)
def free_compiled_code(compilations):
    """The tests' own programs take memory maps too, and Linux gives a process about 65,000."""
    yield
    maps = Path("/proc/self/maps")
    if compilations and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()
