"""Fit a cheap and an expensive CSV file, and report the error on held-out expensive rows.

Each file has one header line, and commas, semicolons or tabs between its fields. Columns may be in
any order. Outputs are the columns whose names start with "y", and inputs are the other columns of
numbers that both files have, unless --outputs and --inputs name them.
"""

import argparse
import csv
import sys
import warnings

import numpy as np
import pandas as pd

import jaxsurr as js

FORM = "Expected one header line, then numbers. For decimal commas, give --decimal ,"


def read(path, decimal):
    try:
        # pandas only warns when rows are longer than the header, and drops what is left over.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                path,
                sep=None,
                engine="python",
                index_col=False,
                decimal=decimal,
                encoding="utf-8-sig",
            )
    except (OSError, ValueError, csv.Error, pd.errors.ParserWarning) as error:
        sys.exit(f"Cannot read {path}: {str(error).strip()}\n{FORM}")
    return frame.rename(columns=str.strip).dropna(how="all").dropna(how="all", axis="columns")


def numeric_columns(frame):
    """A column with some numbers counts, so that a broken one is an error and not left out."""
    return [
        name
        for name in frame
        if not name.startswith("Unnamed:")
        and frame[name].astype(str).str.match(r"\s*[-+]?[.,]?\d").any()
    ]


def choose_columns(low, high, inputs, outputs):
    cheap, expensive = numeric_columns(low), numeric_columns(high)
    outputs = outputs or [name for name in expensive if name.startswith("y")]
    # A column left over in each file may be one input under two names.
    misspelt = not inputs and set(cheap) - set(expensive) and set(expensive) - set(cheap)
    inputs = inputs or [name for name in expensive if name in cheap and name not in outputs]
    if misspelt or not (inputs and outputs) or not {*inputs, *outputs} <= {*low} & {*high}:
        raise ValueError(
            f"Both files need the inputs {inputs} and the outputs {outputs}, but the cheap one has "
            f"{list(low)} and the expensive one {list(high)}. Name them by --inputs and --outputs."
        )
    if ignored := sorted({*low, *high} - {*inputs, *outputs}):
        print(f"Ignoring the columns {ignored}; the inputs are {inputs}.", file=sys.stderr)
    return inputs, outputs


def compare(low, high, inputs, outputs):
    high = high[inputs + outputs]
    held_out = np.random.default_rng(0).permutation(len(high)) < max(1, len(high) // 4)
    train, test = high[~held_out], high[held_out]
    # `fit` checks its own rows, but never sees the held-out ones.
    if (faulty := (high.isna() | high.isin([np.inf, -np.inf])).any(axis="columns")).any():
        raise ValueError(f"Expensive rows have empty or infinite cells:\n{high[faulty]}")
    levels = {"low": (low[inputs], low[outputs])}

    errors = {}
    for name, structure, options in [
        ("expensive data alone", js.RadialBasisStructure("cubic"), {}),
        ("variable fidelity", js.VariableFidelityStructure(), levels),
    ]:
        model = js.fit(structure, train[inputs], train[outputs], **options)
        misses = test[outputs] - np.asarray(model(test))
        errors[name] = np.sqrt((misses**2).mean()) / high[outputs].std()
    print(f"{len(low)} cheap and {len(train)} expensive rows fitted; {len(test)} held out.")
    print("RMSE over the output's standard deviation:")
    print(pd.DataFrame(errors).sort_index().round(4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("low", help="the cheap samples")
    parser.add_argument("high", help="the expensive samples")
    parser.add_argument("--decimal", default=".", choices=".,", help="the decimal mark")
    parser.add_argument("--inputs", nargs="+", metavar="COLUMN")
    parser.add_argument("--outputs", nargs="+", metavar="COLUMN")
    arguments = parser.parse_args()
    low, high = (read(path, arguments.decimal) for path in (arguments.low, arguments.high))
    try:
        compare(low, high, *choose_columns(low, high, arguments.inputs, arguments.outputs))
    except (TypeError, ValueError) as error:
        sys.exit(f"{error}\n{FORM}")
