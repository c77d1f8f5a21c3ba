"""Prints the tables of docs/speed.md and docs/compilation.md: those named, or all."""

import cokriging_speed
import default_model
import first_call
import kriging_speed
import long_work
import many_models
import scale
import structures
from timing import print_tables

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
    print_tables(TABLES, __doc__)
