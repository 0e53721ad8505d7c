import json

import numpy as np
import pytest

from hxzoo.trees import Atom, Knowledge, Symbol

pytestmark = pytest.mark.only_on("torch")

# Leaves 1-3 lead to top symbol 1, leaves 4 and 5 to top symbol 2, and leaf 6 to the background.
KNOWLEDGE = Knowledge(
    edges=[np.eye(4, dtype=int)[[0, 1, 2, 2, 3, 3, 0]], np.eye(3, dtype=int)[[0, 1, 1, 2]]],
    points=np.array([[0, 0], [3, 1], [0, 5]]),
    biases=np.array([2, 0]),
    cap=2,
    class_counts=np.array([[100, 50, 49, 1, 0, 0, 0], [0, 0, 0, 60, 30, 0, 10]]),
    class_names=["ring", "hook"],
    presence=np.repeat([[0.9], [0.2]], 14, axis=1),
)


def test_a_score_counts_a_symbol_up_to_the_cap():
    leaves = np.array([[1, 2, 3, 0], [4, 3, 6, 6], [0, 0, 0, 0]])
    assert KNOWLEDGE.scores(leaves).tolist() == [[8, 2], [5, 6], [2, 0]]
    assert KNOWLEDGE.predict(leaves).tolist() == [0, 1, 0]


def test_a_rule_starts_with_its_most_telling_symbol():
    assert str(KNOWLEDGE) == "ring = 2 + 3 × z2_1\nhook = 0 + 5 × z2_2 + 1 × z2_1"


def test_occurrence_in_a_class_and_in_the_others():
    np.testing.assert_allclose(KNOWLEDGE.occurrence(Symbol(2, 1), "ring"), [[0.9, 0.5], [0.2, 0.6]])


def test_class_tree_drops_rare_leaves():
    assert KNOWLEDGE.class_tree(0).leaves.tolist() == [1, 2]
    assert KNOWLEDGE.class_tree("hook").to_text().splitlines() == [
        "pf(hook, z2_1)",
        "pf(hook, z2_2)",
        "pf(z2_1, z1_2)",
        "pf(z2_2, z1_3)",
        "pf(z1_2, z0_3)",
        "pf(z1_3, z0_4)",
    ]


def test_knowledge_tree_drops_unused_symbols_and_the_background():
    assert KNOWLEDGE.tree().chains.tolist() == [[1, 1, 1], [2, 2, 1], [3, 2, 1], [4, 3, 2]]


def test_a_chain_outside_the_rule_has_no_link_to_the_class():
    tree = json.loads(KNOWLEDGE.image_tree(np.array([5, 1, 1, 0])).to_json())
    assert (tree["chains"], tree["counts"]) == ([[1, 1, 1], [5, 3, 2]], [2, 1])
    links = [atom for atom in tree["atoms"] if atom["whole"] == "ring"]
    assert links == [{"whole": "ring", "part": "z2_1", "tokens": [1, 2]}]


def test_largest_keeps_every_top_symbol():
    assert KNOWLEDGE.tree().largest(2).leaves.tolist() == [3, 4]
    assert KNOWLEDGE.image_tree(np.zeros(4, int)).largest(2).atoms == []


def test_runs_of_tokens():
    assert str(Atom("a", "b", (0, 1, 2, 5, 7, 8))) == "pf(a, b) at tokens 0-2, 5, 7-8"


@pytest.mark.parametrize("target", ["cat", 2, -1])
def test_unknown_class(target):
    with pytest.raises(ValueError, match="ring"):
        KNOWLEDGE.class_tree(target)
