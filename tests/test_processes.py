"""What depends on how JAX was started: precision, devices and XLA's optimisations."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_code, run_python


@pytest.mark.parametrize(
    ("script", "environment"),
    [
        ("float32", {"JAX_ENABLE_X64": "0", "XLA_FLAGS": os.environ["XLA_FLAGS"]}),
        ("devices", {"JAX_NUM_CPU_DEVICES": "4", "XLA_FLAGS": os.environ["XLA_FLAGS"]}),
        ("optimised", {}),
    ],
)
def test_in_own_process(script, environment, request):
    path = request.path.parent / "own_process" / f"{script}.py"
    result = run_python("-m", "pytest", "-q", "--tb=short", "--numprocesses=0", path, **environment)
    assert result.returncode == 0, result.stdout[-5000:]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_callbacks_on_one_core():
    run_code(
        """
        import os, sys
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import pytest
        sys.exit(pytest.main(["-q", "--numprocesses=0", "own_process/one_core.py"]))
        """,
        JAX_NUM_CPU_DEVICES="2",
    )


def test_two_processes_share_the_queries():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def worker(index):
        return run_code(f"""
            import jax
            address = {address!r}
            jax.distributed.initialize(address, 2, {index}, coordinator_bind_address=address)
            import jaxsurr as js
            from support import assert_close, expensive, points

            x, queries = points(30), points(6000)
            model = js.fit(js.VariableFidelityStructure(), x, expensive(x))
            mine = queries[3000 * {index} :][:3000]
            rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
            result = js.predict(model, jax.make_array_from_process_local_data(rows, mine))
            assert_close(result.addressable_data(0), model(mine), 1e-12)
            print(result.shape, result.is_fully_addressable)
        """)

    with ThreadPoolExecutor() as pool:
        assert all("(6000,) False" in output for output in pool.map(worker, range(2)))
