# %% [markdown]
# # Lesson 1: two forms of one problem
#
#     penalized:    minimize  mean loss + lam * P(b)
#     constrained:  minimize  mean loss   subject to  P(b) <= budget
#
# We predict the progress of diabetes in 442 patients. Two columns are few enough to draw: body
# mass index, and the first serum measurement, total cholesterol.

# %%
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

import penreg as pr

OUTPUT = Path("output")
OUTPUT.mkdir(exist_ok=True)

data = load_diabetes(as_frame=True).frame.rename(columns={"s1": "cholesterol"})
X, y = data[["cholesterol", "bmi"]], data["target"]
lasso = pr.Model(pr.Squared(), pr.L1())
ridge = pr.Model(pr.Squared(), pr.L2())

# %% [markdown]
# ## The same fit twice
#
# A penalized fit spends some budget, P(b). Give that budget to the constrained form, and the same
# coefficients come back, with lambda as the constraint's Lagrange multiplier.

# %%
penalized = lasso.fit(X, y, lam=3)
constrained = lasso.fit(X, y, budget=penalized.budget)
print(f"lambda 3 spends a budget of {penalized.budget:.4f}")
print(f"that budget has the multiplier {constrained.lam:.4f}")
print(f"the coefficients differ by {np.abs(penalized.coef - constrained.coef).max():.0e}")

# %% [markdown]
# ## Why the lasso selects
#
# Grow the loss's contours out from the least-squares fit until one touches the region. The lasso's
# diamond is often touched at a corner, where a coefficient is exactly zero. Ridge's disc has no
# corner.

# %%
axes = pr.plot_geometry([lasso, ridge], X, y)
axes[0].figure.savefig(OUTPUT / "lesson_1_geometry.png", dpi=150)

# %% [markdown]
# The penalty shapes the region, and the loss shapes the contours. The elastic net keeps the
# corners and bends the sides. Below q = 1 the region is not convex.

# %%
others = [
    pr.Model(pr.Squared(), pr.ElasticNet(0.95)),
    pr.Model(pr.Squared(), pr.Lq(0.5)),
    pr.Model(pr.Absolute(), pr.L1()),
]
axes = pr.plot_geometry(others, X, y)
axes[0].figure.savefig(OUTPUT / "lesson_1_regions.png", dpi=150)

# %% [markdown]
# ## Touching, in any number of dimensions
#
# At the point of contact the loss's slope balances the penalty's. For the lasso, each column in
# the model has a correlation with the residual of exactly ±lambda, and no other column has more.
# Here are all ten columns.

# %%
ax = pr.plot_optimality(lasso, data, "target", lam=3)
ax.figure.savefig(OUTPUT / "lesson_1_optimality.png", dpi=150)

# %% [markdown]
# With orthonormal columns these conditions can be solved one coefficient at a time. The lasso
# subtracts lambda and stops at zero, ridge divides by 1 + 2 lambda, and q = 0.5 jumps.

# %%
ax = pr.plot_thresholds([pr.L1(), pr.L2(), pr.Lq(0.5)], lam=1)
ax.figure.savefig(OUTPUT / "lesson_1_thresholds.png", dpi=150)

# %% [markdown]
# ## Move the budget yourself
#
# The explorer needs Plotly: `pip install ".[explorer]"` in a clone. Open the saved file in a
# browser, or end a notebook's cell with `explorer`.
#
# 1. At what budget does the solution leave the corner? What does the curve of lambda do there?
# 2. What is lambda once the region holds the least-squares fit, and why?
# 3. Repeat with `ridge`. Why is lambda infinite at a budget of zero?

# %%
if find_spec("plotly"):
    explorer = pr.explorer(lasso, X, y)
    print("Open", explorer.save(OUTPUT / "lesson_1_explorer.html"))
