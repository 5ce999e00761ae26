"""The races that the manual shows, under names that a reader can follow."""

from typing import NamedTuple


class Row(NamedTuple):
    """A model on one data set, with the races of its path and of its cross-validation.

    A row with no `cv` may time one call that is not a path; its `model` then says so.
    """

    model: str
    data: str
    path: str
    cv: str = ""
    in_readme: bool = False


def both(model: str, data: str, pattern: str, *, in_readme: bool = False) -> Row:
    return Row(model, data, pattern.format("path"), pattern.format("cv"), in_readme)


ROWS = [
    both("Lasso", "263 × 19", "{}/hitters"),
    both("Lasso", "100 × 10,000", "{}/course", in_readme=True),
    both("Lasso", "500 × 20,000", "{}/wide", in_readme=True),
    both("Lasso", "1,000 × 1,500", "{}/square"),
    both("Lasso", "100,000 × 300", "{}/tall", in_readme=True),
    both("Lasso", "10,000 × 100,000, sparse", "{}/sparse"),
    Row("Elastic net", "100 × 10,000", "variants/elastic-net-course"),
    Row("Ridge", "100 × 10,000", "variants/ridge-course"),
    both("Logistic lasso", "500 × 20,000", "logistic/{}-500x20000", in_readme=True),
    both("Logistic lasso", "50,000 × 200", "logistic/{}-50000x200"),
    Row("Logistic lasso", "10,000 × 200,000 genotypes", "genotypes/path"),
    both("Multinomial lasso", "200 × 5,000", "multinomial/{}-200x5000"),
    both("Poisson lasso", "300 × 5,000", "poisson/{}-300x5000"),
    both("Gamma lasso", "100,000 rows of ten factors", "gamma/{}-factors"),
    both("Cox lasso", "300 × 5,000", "cox/{}-300x5000"),
    both("Cox lasso with strata", "20,000 × 100", "survival/{}-20000x100"),
    both("Huber lasso", "100 × 3,000", "huber/{}-robust", in_readme=True),
    Row("Median lasso, one fit", "1,000 × 1,000", "lad/square"),
    Row("Square-root lasso", "200 × 5,000", "squareroot/path"),
    Row("Hinge loss with the lasso", "200 × 2,000", "hinge/path"),
    both("Group lasso", "200 × 10,000", "groups/{}", in_readme=True),
    both("Multi-task lasso", "200 × 5,000", "responses/multitask-{}"),
    Row("SLOPE", "200 × 5,000", "slope/path-100"),
    Row("MCP", "200 × 5,000", "concave/mcp-squared"),
    Row("SCAD", "200 × 5,000", "concave/scad-squared"),
    Row("Lasso whose coefficients sum to 0", "100 × 2,000", "zerosum/path"),
    Row("Custom loss: a tube", "500 × 100", "recognised/tube", in_readme=True),
    Row("Custom penalty: a P-spline", "2,000 × 40", "recognised/p-spline"),
    Row("Custom penalty: the largest entry, one fit", "100,000 × 100", "custom/tall"),
    Row("Best subsets of every size", "442 × 30", "subsets/diabetes-30"),
    Row("Debiased lasso, all intervals", "100 × 500", "inference/debiased-500"),
    Row("Stability selection, one run", "71 × 4,088", "inference/stability-genes"),
]

#: A sentence for each of some probes, whose fields are that probe's figures in order.
NEEDS = {
    "memory/c-order": "Cross-validating a lasso on 200 × 500,000 adds {0} times the memory of X.",
    "genotypes/memory": "The path on a 2 GB file of genotypes adds {0} GB to the file's own pages.",
    "cluster/tall": "With Dask, cross-validating a lasso on 20,000,000 × 100 takes {0} s.",
    "startup/compile": "The import and a lasso fit take {0} s the first time, as Numba compiles.",
    "startup/first-fit": "In later runs, they take {0} s.",
}
