"""Ten checks that tell a real surrogate tree from one that only agrees with its teacher."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hxzoo.backend.hooks import to_numpy
from hxzoo.metrics.noise import NOISES, noise_robustness, unit_maps
from hxzoo.metrics.scores import auroc
from hxzoo.metrics.scrambling import scrambled
from hxzoo.ops import epsilon
from hxzoo.trees import SurrogateTree
from hxzoo.trees.cache import Cache, image_batches
from hxzoo.trees.knowledge import Knowledge

MIN_SEEDS = 5
_SAMPLE, _NOISY_IMAGES, _REWIRINGS, _RANDOM_TEACHERS = 128, 16, 20, 4


class Check(NamedTuple):
    """`passed` is None where there was nothing to judge."""

    name: str
    passed: bool | None
    figures: dict[str, float]

    def __str__(self) -> str:
        verdict = "n/a" if self.passed is None else "pass" if self.passed else "FAIL"
        figures = ", ".join(f"{name} {value:.3g}" for name, value in self.figures.items())
        return f"{verdict:4}  {self.name:11}  {figures}".rstrip()


@dataclasses.dataclass(frozen=True, eq=False)
class TreeReport:
    """A tree's agreement with its teacher, and its checks by name. `print` gives a table."""

    agreement: float
    checks: dict[str, Check]
    predictions: np.ndarray | None = None
    """The tree's class for each image."""

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return all(check.passed is not False for check in self.checks.values())

    def __str__(self) -> str:
        rows = (f"{i:2}  {check}" for i, check in enumerate(self.checks.values(), start=1))
        return "\n".join([f"agreement with the teacher: {self.agreement:.2%}", *rows])


def check_tree(
    tree: SurrogateTree,
    images: Any,
    agreements: Sequence[float] = (),
    euclidean_agreements: Sequence[float] = (),
    copies: int = 16,
    seed: int = 0,
) -> TreeReport:
    """Run the ten checks on images that the tree was not fitted to.

    Args:
        images: in any form that `fit` takes. The checks that run the teacher again use a random
            128 of them, and add noise to 16.
        agreements, euclidean_agreements: for `check_geometry`, which has nothing to judge without.
        copies: the noisy copies of an image, for each kind of noise.
    """
    rng, knowledge = np.random.default_rng(seed), tree.knowledge
    data, sample = _read(tree, images, rng)
    symbols, teacher = tree.symbols(data), data.logits.argmax(axis=1)
    predictions = knowledge.predict(symbols[0])
    agrees = predictions == teacher
    checks = [
        check_integers(tree, sample),
        check_chains(knowledge.edges, symbols),
        check_usage(knowledge.edges, symbols),
        check_rewiring(knowledge, symbols[0], teacher, rng),
        check_class_trees(knowledge),
        check_rules(knowledge, symbols[0]),
        check_noise(tree, sample[:_NOISY_IMAGES], copies, seed),
        check_pictures(tree, data, sample, rng),
        check_uncertainty(tree.uncertainty(data), agrees),
        check_geometry(agreements, euclidean_agreements),
    ]
    return TreeReport(float(agrees.mean()), {check.name: check for check in checks}, predictions)


def _read(tree: SurrogateTree, images: Any, rng: np.random.Generator) -> tuple[Cache, np.ndarray]:
    """In one pass, the teacher's view of all the images, and a random sample of them."""
    kept: list[tuple[float, np.ndarray]] = []

    def batches() -> Iterator[np.ndarray]:
        for batch in image_batches(images, tree.image_size):
            drawn = [*kept, *zip(rng.random(len(batch)), map(np.copy, batch), strict=True)]
            kept[:] = sorted(drawn, key=lambda pair: pair[0])[:_SAMPLE]
            yield batch

    data = tree.read(batches())
    if len(kept) < 2:
        raise ValueError("The checks compare images, so they need two or more. Received: 1")
    return data, np.stack([image for _, image in kept])


def check_integers(tree: SurrogateTree, images: np.ndarray) -> Check:
    """1. `predict` follows exactly from the leaves and the exported edges and votes."""
    exported = json.loads(tree.knowledge.to_json())
    above = functools.reduce(np.matmul, map(np.array, exported["edges"]))
    scores = np.einsum("btm,tmn->bn", above[tree.symbols(images)[0]], np.array(exported["votes"]))
    same = float(np.mean(scores.argmax(axis=1) == tree.predict(images).argmax(axis=1)))
    return Check("integers", same == 1, {"reproduced": same})


def check_chains(edges: Sequence[np.ndarray], symbols: Sequence[np.ndarray]) -> Check:
    """2. Every step is an edge, no used symbol is an orphan, and symbols have at most 3 parents."""
    steps = [
        e[low, high] for e, (low, high) in zip(edges, itertools.pairwise(symbols), strict=True)
    ]
    parents = np.concatenate([e[np.unique(s)].sum(1) for e, s in zip(edges, symbols, strict=False)])
    on_edges, orphans = float(np.mean(steps)), int(np.sum(parents == 0))
    figures = {"on_edges": on_edges, "orphans": orphans, "parents": float(parents.mean())}
    return Check("chains", on_edges == 1 and not orphans and figures["parents"] <= 3, figures)


def check_usage(edges: Sequence[np.ndarray], symbols: Sequence[np.ndarray]) -> Check:
    """3. At least half the symbols of each level are used."""
    sizes = [len(edges[0]), *(e.shape[1] for e in edges)]
    figures = {f"level_{i}": len(np.unique(s)) / sizes[i] for i, s in enumerate(symbols)}
    return Check("usage", min(figures.values()) >= 0.5, figures)


def check_rewiring(
    knowledge: Knowledge, leaves: np.ndarray, teacher: np.ndarray, rng: np.random.Generator
) -> Check:
    """4. Dealing the parents out at random costs at least 30 points of agreement."""

    def agreement(edges: Sequence[np.ndarray]) -> float:
        return float(
            np.mean(dataclasses.replace(knowledge, edges=edges).predict(leaves) == teacher)
        )

    rewired = [agreement([rng.permutation(e) for e in knowledge.edges]) for _ in range(_REWIRINGS)]
    cost = agreement(knowledge.edges) - float(np.mean(rewired))
    return Check("rewiring", cost >= 0.3, {"cost": cost})


def check_class_trees(knowledge: Knowledge) -> Check:
    """5. The leaves of two class trees have a mean Jaccard overlap of at most 0.5.

    That must also hold when each tree takes in every descendant of its top symbols.
    """
    trees = [knowledge.class_tree(k) for k in range(len(knowledge.class_names))]
    trees = [tree for tree in trees if len(tree.leaves)]
    if len(trees) < 2:
        return Check("class_trees", False, {"classes": len(trees)})
    leaves = np.arange(len(knowledge.edges[0]))
    tops = knowledge.ascend(leaves)[-1]

    def overlap(members: Sequence[np.ndarray]) -> float:
        rows = np.array(members, float)
        shared = rows @ rows.T
        jaccard = shared / (rows.sum(axis=1) + rows.sum(axis=1)[:, None] - shared)
        return float(jaccard[np.triu_indices(len(rows), 1)].mean())

    figures = {
        "overlap": overlap([np.isin(leaves, tree.leaves) for tree in trees]),
        "with_all_descendants": overlap([np.isin(tops, tree.chains[:, -1]) for tree in trees]),
    }
    return Check("class_trees", max(figures.values()) <= 0.5, figures)


def check_rules(knowledge: Knowledge, leaves: np.ndarray) -> Check:
    """6. For every class, removing a symbol that its rules cite hurts more than removing another.

    The tokens of a removed symbol cast no votes. The harm is the share that the class loses of its
    lead over the runner-up, on the images that the tree gives to it.
    """
    ballots, levels = knowledge.ballots(leaves), knowledge.ascend(leaves)
    classes, used = knowledge.predict(leaves), [np.unique(level) for level in levels]

    def lead(scores: np.ndarray, k: int) -> float:
        return float(np.mean(scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)))

    harms = []
    for k in np.unique(classes):
        own, cited = ballots[classes == k], set(knowledge.class_tree(k).symbols)
        full, by_kind = lead(own.sum(axis=1), k), {True: [], False: []}  # type: ignore[var-annotated]
        for level, numbers in enumerate(used):
            for number in numbers:
                left = np.einsum("btn,bt->bn", own, levels[level][classes == k] != number)
                by_kind[(level, number) in cited].append(1 - lead(left, k) / (full or 1))
        harms.append([np.mean(by_kind[kind] or [0]) for kind in (True, False)])
    cited_harm, other_harm = np.transpose(harms)
    figures = {"cited": float(cited_harm.mean()), "other": float(other_harm.mean())}
    return Check("rules", bool(np.all(cited_harm > other_harm)), figures)


def _top_pictures(tree: SurrogateTree, images: Any) -> np.ndarray:
    """(B, top symbols, 32, 32, C): the maps that the paper's robustness figures show."""
    leaves, *_, tops = tree.symbols(images)
    numbers = np.arange(tree.codebook_sizes[-1])[:, None]
    return tree.decode(leaves[:, None], tops[:, None] == numbers)


def check_noise(tree: SurrogateTree, images: np.ndarray, copies: int, seed: int) -> Check:
    """7. Under each noise, the top symbols' pictures have a ratio below 1; a constant has not."""
    if tree.decoder is None:
        return Check("noise", None, {})
    last: list[Any] = [None, None]

    def read(batch: np.ndarray) -> Cache:
        """The maps and the flip rate of a batch share one run of the teacher."""
        if batch is not last[0]:
            last[:] = batch, tree.read(batch)
        return last[1]

    span = float(images.min()), float(images.max())
    measure = functools.partial(noise_robustness, images=images, value_range=span, seed=seed)
    figures: dict[str, float] = {}
    for kind in NOISES:
        result = measure(
            lambda batch: _top_pictures(tree, read(batch)),
            kind=kind,
            copies=copies,
            predict=lambda batch: read(batch).logits,
        )
        figures |= {kind: result.ratio, f"{kind}_teacher_flips": result.flip_rate}
    figures["constant"] = measure(lambda batch: np.ones((len(batch), 1)), copies=2).ratio
    return Check("noise", max(figures[kind] for kind in NOISES) < 1 <= figures["constant"], figures)


def check_pictures(
    tree: SurrogateTree, data: Cache, images: np.ndarray, rng: np.random.Generator
) -> Check:
    """8. A teacher with random weights gives other pictures, and the decoder beats class means.

    "Other" is a correlation below 0.5. An image's class mean is that of the other images in `data`.
    """
    if tree.decoder is None:
        return Check("pictures", None, {})
    real = unit_maps(_top_pictures(tree, images))
    centre, correlations = real.mean(axis=0), []
    for _ in range(_RANDOM_TEACHERS):
        with scrambled(tree.teacher, rng, centre=True):
            random = unit_maps(_top_pictures(tree, images))
        correlations.append(np.dot(*unit_maps(np.stack([real, random]) - centre)))

    originals = to_numpy(tree.decoder.to_unit_range(data.thumbnails))
    classes, baseline = data.logits.argmax(axis=1), 0.0
    for k in np.unique(classes):
        own = originals[classes == k]
        others = (
            (own.sum(axis=0) - own) / (len(own) - 1) if len(own) > 1 else originals.mean(axis=0)
        )
        baseline += np.sum((own - others) ** 2)
    error = np.sum((tree.decode(tree.symbols(data)[0]) - originals) ** 2)
    figures = {
        "random_teacher_correlation": float(np.mean(correlations)),
        "error_over_class_mean": float(error / (baseline + epsilon.DIVISOR)),
    }
    passed = figures["random_teacher_correlation"] < 0.5 and figures["error_over_class_mean"] < 1
    return Check("pictures", passed, figures)


def check_uncertainty(uncertainty: np.ndarray, agrees: np.ndarray) -> Check:
    """9. Uncertainty predicts disagreement with the teacher, with an AUROC of at least 0.8."""
    figures = {"auroc": auroc(uncertainty, ~agrees), "disagreements": int(np.sum(~agrees))}
    return Check("uncertainty", None if agrees.all() else figures["auroc"] >= 0.8, figures)


def check_geometry(agreements: Sequence[float], euclidean_agreements: Sequence[float]) -> Check:
    """10. A geometry is compared with its Euclidean twin, over at least 5 seeds of each.

    Passing says that the comparison is sound. A gain may be claimed only where "significant" is 1:
    Welch's one-sided test gives p < 0.05.
    """
    seeds = min(len(agreements), len(euclidean_agreements))
    if not len(agreements) + len(euclidean_agreements):
        return Check("geometry", None, {})
    if seeds < MIN_SEEDS:
        return Check("geometry", False, {"seeds": seeds})
    ours, flat = (
        (np.mean(runs), np.std(runs, ddof=1) + epsilon.DIVISOR, len(runs))
        for runs in (agreements, euclidean_agreements)
    )
    p = float(stats.ttest_ind_from_stats(*ours, *flat, False, alternative="greater").pvalue)
    gain = float(ours[0] - flat[0])
    return Check("geometry", True, {"seeds": seeds, "gain": gain, "p": p, "significant": p < 0.05})
