"""Best subset of every size on the quadratic diabetes columns, against leaps."""

from functools import partial
from itertools import combinations

import numpy as np

from benchmarks.job import Contestant, Data, Race, Target


def quadratic_diabetes(columns: int) -> Data:
    """The first of Efron and others' 64 columns: 10 measurements, 9 squares, then products."""
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    squares = np.delete(X, 1, axis=1) ** 2  # Sex has two values, so its square adds nothing.
    products = [X[:, i] * X[:, j] for i, j in combinations(range(10), 2)]
    X = np.column_stack([X, squares, *products])[:, :columns]
    X = X - X.mean(axis=0)
    return {"X": X / np.linalg.norm(X, axis=0), "y": y}


def excess_rss(data: Data, answer: Data) -> float:
    """The most that any size's subset exceeds the least RSS, as a share of the total.

    No gap certifies a subset, so the least RSS is that of the subset and all single exchanges.
    """
    X, y = data["X"], data["y"] - data["y"].mean()
    gram, products = X.T @ X, X.T @ y

    def explained(subset: list[int]) -> float:
        return products[subset] @ np.linalg.solve(gram[np.ix_(subset, subset)], products[subset])

    excess = 0.0
    for size, chosen in enumerate(answer["which"], 1):
        inside, outside = set(np.flatnonzero(chosen)), np.flatnonzero(chosen == 0)
        if len(inside) != size:
            return np.inf
        rivals = [explained([*inside - {i}, j]) for i in inside for j in outside]
        excess = max(excess, max(rivals, default=0.0) - explained(list(inside)))
    return excess / (y @ y)


JOBS = [
    Race(
        f"subsets/diabetes-{columns}",
        partial(quadratic_diabetes, columns),
        Contestant(
            "penreg",
            "penreg",
            setup="import penreg as pr",
            call="pr.best_subset(X, y)",
            answer="dict(which=np.array([np.isin(result.feature_names, names) * 1.0"
            " for names in result.subsets[1:]]))",
        ),
        [
            Contestant(
                "leaps",
                "r",
                setup="library(leaps)",
                call="regsubsets(X, y, nvmax = ncol(X), really.big = TRUE)",
                answer="list(which = summary(result)$which[, -1])",
            )
        ],
        excess_rss,
        targets,
    )
    for columns, targets in ((30, []), (40, [Target(2)]))
]
