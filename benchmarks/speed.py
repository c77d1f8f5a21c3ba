"""Prints the tables of docs/speed.md. Name the ones to run, or leave them out for all."""

import argparse
import os
import warnings

import cokriging_speed
import default_model
import first_call
import jax
import kriging_speed
import long_work
import many_models
import scale
import structures

TABLES = {
    "first-look": first_call.first_look,
    "start-up": first_call.start_up,
    "sizes": first_call.sizes,
    "batches": long_work.batches,
    "loops": long_work.loops,
    "predict": default_model.batches,
    "fit": default_model.fits,
    "overheads": default_model.overheads,
    "designs": many_models.designs,
    "outputs": many_models.outputs,
    "cokriging-predict": cokriging_speed.queries,
    "cokriging-fit": cokriging_speed.fits,
    "kriging-predict": kriging_speed.queries,
    "kriging-fit": kriging_speed.fits,
    "structures": structures.interfaces,
    "neural": structures.networks,
    "large": scale.large_sets,
    "memory": scale.memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    names = parser.parse_args().tables or list(TABLES)
    if unknown := set(names) - set(TABLES):
        parser.error(f"unknown tables {sorted(unknown)}; choose from {', '.join(TABLES)}")
    warnings.simplefilter("ignore")  # the peers' optimisers warn of their limits
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    for name in names:
        print(f"\n## {name}")
        TABLES[name]()
        jax.clear_caches()
