# %% [markdown]
# # Lesson 4: where the equivalence breaks
#
# Plot the least loss that each budget allows: this is the frontier. The penalized fit is where a
# line of slope -λ touches it from below. One lambda goes with one budget wherever the frontier is
# smooth and strictly convex, and here we visit the places where it is not.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import penreg as pr

OUTPUT = Path("output")
OUTPUT.mkdir(exist_ok=True)
plt.rcParams["font.size"] = 12

# So few rows and columns keep every corner of the frontier in sight.
rng = np.random.default_rng(1)
X = rng.normal(size=(12, 2))
y = X @ [3.0, -1.5] + rng.normal(size=12)


def show(result, name, lam=None):
    print(result, end="\n\n")
    result.plot(lam)[0].figure.savefig(OUTPUT / f"lesson_4_{name}.png", dpi=150)


# %% [markdown]
# ## The two ends
#
# The frontier starts at budget 0 with a finite slope. Every steeper line touches it there, so all
# lambdas above that top give the same fit: zero.

# %%
lasso = pr.Model(pr.Squared(), pr.L1())
top = lasso.fit(X, y, budget=0).lam
above = pr.equivalence(lasso, X, y, lams=top * np.array([4, 2, 0.5, 0.25]))
print(above)
assert np.allclose(above.to_frame()["multiplier"], top * np.array([1, 1, 0.5, 0.25]))

# %% [markdown]
# At the other end the frontier is flat. A budget beyond what least squares spends is slack, and its
# multiplier is 0.

# %%
spent = lasso.fit(X, y, lam=0).budget
slack = pr.equivalence(lasso, X, y, budgets=np.linspace(0, 1.5 * spent, 18))
show(slack, "ends")
assert slack.notes[-1] == "slack budget"

# %% [markdown]
# Ridge's frontier starts vertically. It has no top, and no lambda gives budget 0.

# %%
print(pr.equivalence(pr.Model(pr.Squared(), pr.L2()), X, y, budgets=[0, 0.01, 1]))

# %% [markdown]
# ## Steps: least absolute deviations
#
# The LAD-lasso is a linear program, so its frontier is a chain of straight pieces. A whole range of
# lambdas touches each corner, and a whole range of budgets lies along each piece. The two forms may
# then return different coefficients, but both are optimal: their objectives agree.

# %%
lad = pr.Model(pr.Absolute(), pr.L1())
print(pr.equivalence(lad, X, y, lams=np.linspace(0.05, 0.6, 8)))

steps = pr.equivalence(lad, X, y, budgets=np.linspace(0, lad.fit(X, y, lam=0).budget, 22)[1:-1])
show(steps, "steps")
frame = steps.to_frame()
assert frame["coef_difference"].max() > 0.1
assert frame["objective_difference"].max() < 1e-6

# %% [markdown]
# ## Gaps: q below 1
#
# Σ abs(b)^q is not convex for q < 1, and nor is the frontier. A line that comes from below can't
# touch the inside of a dent. As lambda falls, each coefficient jumps from zero to a sizeable value,
# and the budgets in between belong to the constrained form alone.

# %%
bridge = pr.Model(pr.Squared(), pr.Lq(0.5))
gaps = pr.equivalence(bridge, X, y, points=30)
show(gaps, "gaps")
assert "unreachable budget" in gaps.notes

# %% [markdown]
# ## Exercises
#
# 1. Raise the number of rows to 200. What becomes of the steps?
# 2. Try q = 0.9 and q = 0.1. Which budgets are left as q nears 0, and what do they count?
# 3. Add a copy of the first column to X. Which of the lasso's loss, budget and coefficients are
#    still unique?
