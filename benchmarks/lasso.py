"""The least-squares contestants, which several suites share."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks.gaps import least_squares_gap
from benchmarks.job import Contestant, Data, Race, Target

LASSO = "pr.Model(pr.Squared(), pr.L1())"
PENREG_ANSWERS = {
    "fit": "dict(coefs=result.coef, lams=lam)",
    "path": "dict(coefs=result.coefs, lams=lams)",
    "cv": "dict(coefs=result.path.coefs, lams=lams)",
}
PENREG_GRIDS = {"fit": "lam=lam", "path": "lams=lams", "cv": "lams=lams, folds=folds"}


def penreg(task: str, model: str = LASSO, arguments: str = "") -> Contestant:
    """Our ``fit``, ``path`` or ``cv``, the making of the model included."""
    call = f"{model}.{task}(X, y, {PENREG_GRIDS[task]})"
    ours = Contestant("penreg", "penreg", call, PENREG_ANSWERS[task], "import penreg as pr")
    return replace(ours, call=ours.call_with(arguments))


def glmnet(arguments: str = "", grid: str = "lams") -> Contestant:
    plain = Contestant(
        "glmnet",
        "r",
        f"glmnet(X, y, lambda = {grid})",
        f"list(coefs = t(as.matrix(result$beta)), lams = {grid})",
        "library(glmnet); glmnet.control(fdev = 0, devmax = 1)",
        [f"thresh = 1e-{digits}, maxit = 1e8" for digits in (14, 16, 18, 20, 24)],
    )
    return replace(plain, call=plain.call_with(arguments))


CV_GLMNET = replace(
    glmnet(),
    name="cv.glmnet",
    call="cv.glmnet(X, y, lambda = lams, foldid = folds + 1)",
    answer="list(coefs = t(as.matrix(result$glmnet.fit$beta)), lams = lams)",
    builds_on="glmnet",
)
CV_GLMNET_FORKED = replace(
    CV_GLMNET,
    name="cv.glmnet with doMC",
    call=CV_GLMNET.call_with("parallel = TRUE"),
    setup=f"{CV_GLMNET.setup}; doMC::registerDoMC(cores)",
)

ADELIE = Contestant(
    "adelie",
    "adelie",
    "ad.grpnet(X, ad.glm.gaussian(y), lmda_path=lams, **options)",
    "dict(coefs=result.betas, lams=lams)",
    """
import adelie as ad
options = dict(early_exit=False, n_threads=cores, progress_bar=False)
if not isinstance(X, np.ndarray):
    X = ad.matrix.sparse(X, n_threads=cores)
""",
    [f"tol=1e-{digits}, max_iters=10**8" for digits in (14, 16, 18, 20, 24)],
)
ADELIE_FIT = replace(ADELIE, setup=f"{ADELIE.setup}lams = np.array([lam])")
# cv_grpnet takes neither folds nor a grid, and does not fit the full data.
ADELIE_CV = replace(
    ADELIE,
    call="cross_validate(X, ad.glm.gaussian(y), **options)",
    builds_on="adelie",
    setup=ADELIE.setup
    + """
def cross_validate(X, glm, **options):
    ad.cv_grpnet(X, glm, n_folds=10, seed=0, min_ratio=lams[-1] / lams[0], **options)
    return ad.grpnet(X, glm, lmda_path=lams, **options)
""",
)

SKLEARN = """
from sklearn.linear_model import Lasso, LassoCV, LassoLars, LassoLarsCV, lars_path, lasso_path
from sklearn.model_selection import PredefinedSplit
"""
TOLERANCES = [f"tol=5e-{digits}, max_iter=10**6" for digits in (8, 10)]
AT_LAM = "dict(coefs=result.coef_, lams=lam)"
AT_BEST = "dict(coefs=result.coef_, lams=result.alpha_)"


def sklearn(name: str, arguments: str, answer: str, ladder: list[str] | None = None) -> Contestant:
    """A scikit-learn estimator, called so that its settings come last."""
    setup = f"{SKLEARN}\nfit = lambda **settings: {name}(**settings).fit(X, y)"
    return Contestant(name, "sklearn", f"fit({arguments})", answer, setup, ladder or ())


LASSO_PATH = Contestant(
    "lasso_path",
    "sklearn",
    "lasso_path(X, y - y.mean(), alphas=lams, **centring)",
    "dict(coefs=result[1].T, lams=lams)",
    SKLEARN
    + """
implicit = dict(X_offset=np.ravel(X.mean(axis=0)), X_scale=np.ones(X.shape[1]))
centring = {} if isinstance(X, np.ndarray) else implicit
""",
    TOLERANCES,
)
LARS_PATH = Contestant(
    "lars_path",
    "sklearn",
    "lars_path(X, y - y.mean(), Gram='auto', method='lasso', alpha_min=lams[-1], max_iter=10**5)",
    "dict(coefs=on_grid(result[0], result[2]), lams=lams)",
    SKLEARN
    + """
def on_grid(knots, coefs):
    grid = np.zeros((len(lams), len(coefs)))
    for j in np.flatnonzero(coefs.any(axis=1)):
        grid[:, j] = np.interp(-lams, -knots, coefs[j])
    return grid
""",
)
SPLIT = "cv=PredefinedSplit(folds), n_jobs=cores"
LASSO_CV = replace(
    sklearn("LassoCV", f"alphas=lams, {SPLIT}", AT_BEST, TOLERANCES), builds_on="lasso_path"
)
LARS_CV = replace(
    sklearn("LassoLarsCV", f"max_iter=10**5, {SPLIT}", AT_BEST), builds_on="lars_path"
)
LARS_CV_SERIAL = replace(
    LARS_CV, name="LassoLarsCV, one job", call=LARS_CV.call.replace("n_jobs=cores", "n_jobs=1")
)
LASSO_FIT = sklearn("Lasso", "alpha=lam", AT_LAM, TOLERANCES)
LARS_FIT = sklearn("LassoLars", "alpha=lam, max_iter=10**5, fit_path=False", AT_LAM)

SKGLM_FIT = Contestant(
    "skglm",
    "skglm",
    "fit(X, y, alpha=lam)",
    AT_LAM,
    """
from skglm import Lasso
fit = lambda X, y, **settings: Lasso(**settings).fit(X, y)
fit(X[:, :15], y, alpha=lam / 100)  # compiles
""",
    [f"tol=1e-{digits} * lam, max_iter=1000" for digits in (6, 7, 8, 10)],
)

#: For each task and kind of data, the peers with the likely winner first. Those that are always
#: far behind are left out: scikit-learn's descent along a wide path, adelie on small and tall
#: data, and glmnet's CV on tall data.
PEERS = {
    "fit": {
        "small": [LASSO_FIT, LARS_FIT, glmnet(grid="lam"), SKGLM_FIT],
        "wide": [glmnet(grid="lam"), ADELIE_FIT, LARS_FIT, SKGLM_FIT, LASSO_FIT],
        "tall": [LARS_FIT, LASSO_FIT, glmnet(grid="lam"), SKGLM_FIT],
        "sparse": [glmnet(grid="lam"), LASSO_FIT, ADELIE_FIT, SKGLM_FIT],
    },
    "path": {
        "small": [LARS_PATH, glmnet(), LASSO_PATH],
        "wide": [glmnet(), ADELIE, LARS_PATH],
        "tall": [LARS_PATH, LASSO_PATH, glmnet()],
        "sparse": [glmnet(), ADELIE, LASSO_PATH],
    },
    "cv": {
        "small": [LARS_CV_SERIAL, CV_GLMNET, LASSO_CV],
        "wide": [CV_GLMNET_FORKED, ADELIE_CV, LARS_CV],
        "tall": [LASSO_CV, LARS_CV],
        "sparse": [CV_GLMNET_FORKED, ADELIE_CV, LASSO_CV],
    },
}
KINDS = {
    "hitters": "small",
    "course": "wide",
    "wide": "wide",
    "square": "wide",
    "tall": "tall",
    "sparse": "sparse",
}


def lasso_race(name: str, task: str, kind: str, data: Callable[[], Data], *targets: Target) -> Race:
    """The lasso at its defaults against every peer that suits this kind of data."""
    loosened = None
    if any(target.against == "peer gap" for target in targets):
        model = "pr.Model(pr.Squared(), pr.L1(), tol=peer_gap)"
        loosened = replace(penreg(task, model), name="penreg at the peer's gap")
    peers = PEERS[task][kind]
    return Race(name, data, penreg(task), peers, least_squares_gap, targets, loosened=loosened)


def at_one_lambda(workload: Callable[[], Data]) -> Callable[[], Data]:
    """The workload with ``lam``, the middle of its grid."""

    def data() -> Data:
        whole = workload()
        return whole | {"lam": float(whole["lams"][50])}

    return data
