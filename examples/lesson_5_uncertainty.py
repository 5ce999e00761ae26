# %% [markdown]
# # Lesson 5: how sure is the lasso?
#
# The lasso gives estimates and no standard errors. It is tempting to refit the selected columns by
# least squares and read off the usual p-values. We first see why that misleads, and then compare
# four sounder answers on the diabetes data.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from sklearn.datasets import load_diabetes

import penreg as pr
from penreg.plot.intervals import Intervals, plot_intervals
from penreg.plot.style import BLUE, INK, VERMILION

OUTPUT = Path("output")
OUTPUT.mkdir(exist_ok=True)
plt.rcParams["font.size"] = 12

X, y = load_diabetes(return_X_y=True, as_frame=True)  # Centred columns of unit norm.
X.columns = ["age", "sex", "bmi", "map", "tc", "ldl", "hdl", "tch", "ltg", "glu"]
lasso = pr.Model(pr.Squared(), pr.L1(), standardize=False)

# %% [markdown]
# ## Naive p-values find effects in pure noise
#
# Replace y by noise, so that every coefficient is zero and honest p-values are uniform. The lasso
# keeps the columns that happen to look best, and least squares then finds that they look good.
# Selective p-values ask instead how large an estimate is *for a column that was selected*.

# %%
rng = np.random.default_rng(0)
naive, selective = [], []
for noise in rng.normal(size=(2000, len(y))):
    result = pr.selective_inference(lasso, X.to_numpy(), noise, lam=1.5 / len(y), sigma=1)
    naive.extend(2 * stats.norm.sf(np.abs(result.estimate) / result.standard_error))
    selective.extend(result.p_value)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
panels = ("Naive", naive, VERMILION), ("Selective", selective, BLUE)
for ax, (name, p_values, colour) in zip(axes, panels, strict=True):
    ax.hist(p_values, bins=20, range=(0, 1), density=True, color=colour)
    ax.axhline(1, color=INK, ls="--")
    ax.set(title=f"{name}: {np.mean(np.less(p_values, 0.05)):.0%} below 0.05", xlabel="p-value")
    ax.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("Density, with y pure noise")
figure.savefig(OUTPUT / "lesson_5_p_values.png", dpi=150)
assert np.mean(np.less(naive, 0.05)) > 0.2
assert abs(np.mean(np.less(selective, 0.05)) - 0.05) < 0.015

# %% [markdown]
# ## Selective intervals
#
# Now the real y, at a lambda fixed in advance. A slightly weaker hdl would not have been selected,
# so its interval stretches to zero, although the naive one is far from it.

# %%
lam = 190 / len(y)
exact = pr.selective_inference(lasso, X, y, lam=lam)
print(exact, end="\n\n")
hdl = exact.feature_names.index("hdl")
assert exact.estimate[hdl] + 1.96 * exact.standard_error[hdl] < 0 < exact.upper[hdl]

# %% [markdown]
# ## Sample splitting
#
# If cross-validation chooses lambda, that theory no longer holds. Let half of the rows choose, and
# the other half give ordinary intervals. The price is half of the data for each job.

# %%
split = pr.selective_inference(lasso, X, y, lam="cv")
print(split, end="\n\n")

# %% [markdown]
# ## The bootstrap and the Bayesian lasso
#
# Both speak of all ten coefficients together. The bootstrap measures how far the lasso falls from
# the truth in data sets like ours, and corrects for it. The Bayesian lasso reads the penalty as a
# Laplace prior, and reports the whole posterior and not just its mode.

# %%
boot = pr.bootstrap(lasso, X, y, lam=lam)
posterior = pr.bayesian_lasso(X, y, shrinkage=0.237, standardize=False)  # By empirical Bayes.
print(boot, posterior, sep="\n\n")

# %% [markdown]
# ## Side by side
#
# The methods agree on bmi and map. They differ elsewhere partly because their targets do:
# selective and split intervals are for the regression on the selected columns alone. This split
# kept all the correlated blood measurements, which makes their intervals long. The bootstrap's
# interval for sex, a single point, is a warning. This lambda hides the column, so the resamples
# know nothing of an effect that the posterior shows clearly.

# %%
methods = {
    "Lasso": Intervals(exact.fit.feature_names, exact.fit.coef),
    "Bayesian lasso": Intervals(posterior.feature_names, posterior.median, *posterior.interval()),
}
for name, result in ("Selective", exact), ("Split", split), ("Bootstrap", boot):
    methods[name] = Intervals(result.feature_names, result.estimate, result.lower, result.upper)
figure, ax = plt.subplots(figsize=(9, 7), layout="constrained")
plot_intervals(methods, ax).set_xlabel("Coefficient, with its 95% interval")
figure.savefig(OUTPUT / "lesson_5_intervals.png", dpi=150)

# %% [markdown]
# ## Exercises
#
# 1. Raise lambda until hdl is about to leave. What happens to its selective interval?
# 2. Split with other seeds. Which columns are always selected?
# 3. Bootstrap with `scheme="pairs"`. Why must its intervals be stretched at one end?
