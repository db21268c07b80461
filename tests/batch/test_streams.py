"""The keys from which each series takes its random numbers."""

from itertools import product

import numpy as np

from thetahat.batch.labels import hashed, streams_of


def test_a_key_depends_on_its_own_label_alone():
    labels = ["north", "", "a\0", "a", "\ud800", "東京", "x" * 5000, "12", "21"]
    keys = hashed(labels).tolist()
    assert keys == [hashed([each])[0] for each in labels] == hashed(labels[::-1]).tolist()[::-1]
    assert len(set(keys)) == len(labels)


def test_similar_labels_get_distinct_streams():
    assert len(np.unique(hashed([*map(str, range(100_000))]))) == 100_000
    keys, codes = hashed([*map(str, range(200))]), np.array([*product(range(200), repeat=2)]).T
    assert len(np.unique(streams_of([keys, keys], codes))) == 200**2
