"""A year of a solar farm in Greensboro, with pvlib. Yields are in kWh a rated kW."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pvlib
from pvlib.bifacial import infinite_sheds


@cache
def _weather(every):
    """The daylight hours of every so many days of a typical year."""
    path = Path(pvlib.__file__).parent / "data" / "723170TYA.CSV"
    table, site = pvlib.iotools.read_tmy3(path, coerce_year=2001, map_variables=True)
    table.index -= pd.Timedelta(minutes=30)  # a record is stamped with the end of its hour
    sun = pvlib.solarposition.get_solarposition(table.index, site["latitude"], site["longitude"])
    table = table[["ghi", "dhi", "dni", "temp_air", "wind_speed"]].join(sun)
    table = table[(table.zenith < 87) & (table.index.dayofyear % every == 0)]
    return SimpleNamespace(**{name: table[name].to_numpy(float) for name in table})


def _yield(light, sky, oversize, warming=-0.37):
    cell = pvlib.temperature.faiman(light, sky.temp_air, sky.wind_speed)
    direct = pvlib.pvsystem.pvwatts_dc(light, cell, 1, warming / 100)
    return pvlib.inverter.pvwatts(direct, 1 / oversize).sum()


def _lone_row(tilt, azimuth, sky, albedo):
    return pvlib.irradiance.get_total_irradiance(
        tilt, azimuth, sky.zenith, sky.azimuth, sky.dni, sky.ghi, sky.dhi, albedo=albedo
    )["poa_global"]


def fixed_yield(fine, tilt, azimuth, coverage, oversize):
    """Yield of fixed rows that cover a share of the ground, with an undersized inverter.

    One unshaded row on a day in 30; rows that shade one another and reflect, on every day.
    """
    sky = _weather(1 if fine else 30)
    if not fine:
        return 365 / 12 * _yield(_lone_row(tilt, azimuth, sky, 0.2), sky, oversize)
    sun = tilt, azimuth, sky.zenith, sky.azimuth
    glass = pvlib.iam.physical(pvlib.irradiance.aoi(*sun))
    light = infinite_sheds.get_irradiance_poa(
        *sun, coverage, 1.5, 2 / coverage, sky.ghi, sky.dhi, sky.dni, 0.2, iam=glass
    )
    return _yield(light["poa_global"], sky, oversize)


def tracker_yield(fine, coverage, limit, height, albedo, bifaciality, oversize, warming):
    """Yield of backtracking two-sided modules; `warming` is their change in percent a kelvin.

    Both faces of one row over unshaded ground on a day in 14; rows and shadows on every other.
    """
    every = 2 if fine else 14
    sky = _weather(every)
    turn = pvlib.tracking.singleaxis(sky.zenith, sky.azimuth, max_angle=limit, gcr=coverage)
    tilt, azimuth = turn["surface_tilt"], turn["surface_azimuth"]
    if fine:
        rows = tilt, azimuth, sky.zenith, sky.azimuth, coverage, height, 2 / coverage
        light = infinite_sheds.get_irradiance(
            *rows, sky.ghi, sky.dhi, sky.dni, albedo, bifaciality=bifaciality
        )["poa_global"]
    else:
        back = _lone_row(180 - tilt, azimuth + 180, sky, albedo)
        light = _lone_row(tilt, azimuth, sky, albedo) + bifaciality * back
    return every * _yield(light, sky, oversize, warming)
