from xml.etree import ElementTree

import numpy as np
import pandas as pd

from kmeans import KMeansFactory, ParallelKMeans, Predictor
from kmeans.centroids import Prototype
from kmeans.distances import Euclidean, Gower, Levenshtein

MARKUP = "<b>R&D</b> \"$1\" '$2'"


def parse_cells(shown):
    root = ElementTree.fromstring(shown._repr_html_())
    assert not root.findall(".//b")
    return [[cell.text for cell in row] for row in root.iter("tr")]


def test_a_clustering_lists_sizes_weights_costs_and_centers():
    frame = pd.DataFrame({"x": [0.0, 8.0, 50.0, 900.0]})
    model = KMeansFactory.euclidean(init=[[0], [50]], trim=0.2)
    assert parse_cells(model.fit(2, frame, weights=[3, 1, 2, 1])) == [
        ["cluster", "items", "weight", "cost", "x"],
        ["0", "2", "4", "48", "2"],
        ["1", "1", "2", "0", "50"],
    ]


def test_html_escapes_strings():
    words = KMeansFactory.medoids(Levenshtein()).fit(1, [MARKUP])
    assert parse_cells(words)[1][-1] == parse_cells(words.predictor)[1][-1] == MARKUP
    records = ParallelKMeans(Gower(), Prototype()).fit(1, pd.DataFrame({MARKUP: [MARKUP]}))
    assert parse_cells(records.predictor) == [["cluster", MARKUP], ["0", MARKUP]]


def test_html_escapes_reprs():
    class Marked:
        def __call__(self, item, center):
            return 0.0

        def __repr__(self):
            return MARKUP

    assert parse_cells(Predictor([Marked()], Marked()))[1] == ["0", MARKUP]


def test_a_large_result_makes_a_small_table():
    for columns in (None, range(400)):
        predictor = Predictor(np.ones((1000, 400)), Euclidean(), columns)
        assert len(predictor._repr_html_()) < 10_000
        assert "50 of 1,000 rows" in predictor._repr_html_()


def test_a_choice_lists_its_scores_with_the_chosen_k_in_bold():
    choice = KMeansFactory.euclidean(seed=0).choose_k([1, 2, 3], [0.0, 1.0, 2.0, 20.0, 21.0, 22.0])
    assert [row[:2] for row in parse_cells(choice)[:3]] == [["k", "cost"], ["1", "604"], ["2", "4"]]
    (bold,) = ElementTree.fromstring(choice._repr_html_()).findall(".//tr[@style]")
    assert bold[0].text == "2"
