"""Group misspelled names, and recover each spelling as its group's medoid. Extra: text."""

import random
import string

from kmeans import KMeansFactory
from kmeans.distances import Levenshtein

NAMES = ["Amsterdam", "Barcelona", "Copenhagen", "Edinburgh", "Ljubljana", "Marseille", "Reykjavik"]
rng = random.Random(0)


def add_typos(name: str) -> str:
    """Return ``name`` with up to three letters deleted, inserted or substituted."""
    for _ in range(rng.randrange(4)):
        index = rng.randrange(len(name))
        letter = rng.choice(string.ascii_lowercase)
        name = name[:index] + rng.choice(["", letter, letter + name[index]]) + name[index + 1 :]
    return name


typed = [add_typos(rng.choice(NAMES)) for _ in range(500)]
result = KMeansFactory.medoids(Levenshtein(), seed=0).fit(len(NAMES), typed)

for name, spellings in sorted(zip(result.centers, result.clusters, strict=True)):
    misspellings = [spelling for spelling in spellings if spelling != name]
    print(f"{name:<11} {len(spellings)} entries, such as {', '.join(misspellings[:4])}")
