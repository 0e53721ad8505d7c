import json

import numpy as np
import pytest

from hxzoo.trees import Atom, Knowledge

# "ring" is top symbol 0 at all three tokens; "hook" is 0 at the first two and 1 at the last.
KNOWLEDGE = Knowledge(
    edges=[np.eye(3, dtype=int)[[0, 1, 1, 2, 2]], np.eye(2, dtype=int)[[0, 0, 1]]],
    votes=np.array([[[1, 1], [0, 0]], [[1, 1], [0, 0]], [[1, 0], [0, 1]]]),
    class_counts=np.array([[50, 49, 1, 0, 0], [0, 0, 60, 30, 0]]),
    class_names=["ring", "hook"],
)


def test_predictions_follow_the_edges_and_votes():
    assert KNOWLEDGE.predict(np.array([[0, 1, 2], [0, 1, 3]])).tolist() == [0, 1]


def test_class_tree_drops_rare_leaves_and_names_tokens():
    assert KNOWLEDGE.class_tree(0).leaves.tolist() == [0, 1]
    assert KNOWLEDGE.class_tree("hook").to_text().splitlines() == [
        "pf(hook, z2_0) at tokens 0-1",
        "pf(hook, z2_1) at tokens 2",
        "pf(z2_0, z1_1)",
        "pf(z2_1, z1_2)",
        "pf(z1_1, z0_2)",
        "pf(z1_2, z0_3)",
    ]


def test_knowledge_tree_drops_unused_symbols():
    assert KNOWLEDGE.tree().chains.tolist() == [[0, 0, 0], [1, 1, 0], [2, 1, 0], [3, 2, 1]]


def test_a_dissenting_chain_has_no_link_to_the_class():
    tree = json.loads(KNOWLEDGE.image_tree(np.array([4, 0, 0])).to_json())
    assert (tree["chains"], tree["counts"]) == ([[0, 0, 0], [4, 2, 1]], [2, 1])
    links = [atom for atom in tree["atoms"] if atom["whole"] == "ring"]
    assert links == [{"whole": "ring", "part": "z2_0", "tokens": [1, 2]}]


def test_largest_keeps_every_top_symbol():
    assert KNOWLEDGE.tree().largest(2).leaves.tolist() == [2, 3]


def test_runs_of_tokens():
    assert str(Atom("a", "b", (0, 1, 2, 5, 7, 8))) == "pf(a, b) at tokens 0-2, 5, 7-8"


@pytest.mark.parametrize("target", ["cat", 2, -1])
def test_unknown_class(target):
    with pytest.raises(ValueError, match="ring"):
        KNOWLEDGE.class_tree(target)
