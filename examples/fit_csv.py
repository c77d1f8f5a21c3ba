"""Fit a cheap and an expensive CSV file, and report the error on held-out expensive rows.

Each file has one header line, commas between fields and decimal points. Columns may be in any
order. Outputs are the columns whose names start with "y", unless --outputs names them.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd

import jaxsurr as js

FORM = "Expected one header line, then numbers with decimal points, separated by commas."


def read(path):
    try:
        # pandas only warns when rows are longer than the header, and drops what is left over.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(path, index_col=False).rename(columns=str.strip)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"Cannot read {path}: {str(error).strip()}\n{FORM}")
    return frame.dropna(how="all").dropna(how="all", axis="columns")


def compare(low, high, outputs):
    outputs = outputs or [name for name in high if name.startswith("y")]
    inputs = [name for name in high if name not in outputs]
    if not (inputs and outputs) or sorted(low) != sorted(high) or not set(outputs) <= set(high):
        raise ValueError(
            f"Both files need the same input and output columns, but the outputs are {outputs}, "
            f"the cheap file has {list(low)} and the expensive one {list(high)}."
        )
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
    parser.add_argument("--outputs", nargs="+", metavar="COLUMN")
    arguments = parser.parse_args()
    try:
        compare(read(arguments.low), read(arguments.high), arguments.outputs)
    except (TypeError, ValueError) as error:
        sys.exit(f"{error}\n{FORM}")
