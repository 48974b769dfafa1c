"""Segment a table with missing values, then predict new rows. Needs pandas and Matplotlib."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from kmeans import ParallelKMeans, plot
from kmeans.centroids import Prototype
from kmeans.distances import Gower

rng = np.random.default_rng(0)
segment = rng.integers(3, size=600)
customers = pd.DataFrame(
    {
        "id": range(600),
        "age": rng.normal(np.array([23, 41, 67])[segment], 5).round(),
        "spend": rng.lognormal(np.log([30, 180, 75])[segment], 0.4).round(2),
        "channel": rng.choice(["app", "web", "shop"], 600),
        "plan": np.array(["free", "family", "basic"])[segment],
    }
)
customers.loc[::15, "age"] = np.nan  # Gower skips missing values.

distance = Gower(ignore=["id"], weights={"channel": 0.25}, scale="robust")
model = ParallelKMeans(distance, Prototype(), seed=0)
choice = model.choose_k(range(2, 7), customers)
stability = model.stability(choice.k, customers)
result = stability.result
print(choice, stability, f"separation {stability.separation.round(2)}", result.describe(), sep="\n")
plot.profiles(result).figure.savefig("segments.png")

# The predictor holds the centers and the columns' scales, but no customer.
Path("segments.pickle").write_bytes(pickle.dumps(result.predictor))

# Next month, in any process:
predictor = pickle.loads(Path("segments.pickle").read_bytes())
rows = [
    {"age": 70, "spend": 60.0, "channel": "shop", "plan": "basic"},
    {"age": None, "spend": 210.0, "channel": "phone", "plan": "family"},
]
for row, label in zip(rows, predictor.predict(rows), strict=True):
    print("segment", label, "for", row)
