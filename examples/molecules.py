"""Cluster real molecules by a Tanimoto cutoff, and select a representative subset. Needs RDKit.

The compounds are the sample of the US National Cancer Institute's database that RDKit ships.
"""

from pathlib import Path

import numpy as np
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdFingerprintGenerator

from kmeans import KMeansFactory
from kmeans.distances import Jaccard

MAX_DISTANCE = 0.65

lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text("utf-8").splitlines()
with rdBase.BlockLogs():  # A few of the structures are invalid.
    parsed = [Chem.MolFromSmiles(line.split()[0]) for line in lines]
molecules = [molecule for molecule in parsed if molecule is not None]
generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
fingerprints = generator.GetFingerprints(molecules)

# The Jaccard distance between bit vectors is 1 minus their Tanimoto similarity.
model = KMeansFactory.medoids(Jaccard(), seed=0)
series = model.fit_radius(MAX_DISTANCE, fingerprints)
print(f"{len(molecules)} molecules form {len(series.centers)} series. The largest are:")
for label in np.argsort(-series.sizes)[:5]:
    leader = molecules[series.center_indices[label]]
    print(f"{series.sizes[label]:5} like {Chem.MolToSmiles(leader)}")

# With a fixed number of wells, medoids are the compounds that best represent all the others.
plate = model.fit(24, fingerprints)
print(f"Mean similarity to the nearest of 24 medoids: {1 - plate.distances.mean():.2f}")
