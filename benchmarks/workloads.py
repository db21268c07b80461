"""The seven standard posteriors, eight schools and eight others: seeded data, and thetahat's model for each."""

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from scipy.special import expit


def inverse_gamma(rng, n=1000):
    return {"y": 1 / rng.gamma(3, size=n)}


def line(rng, n=31):
    x = np.linspace(-15, 15, n)
    return {"x": x, "y": rng.normal(5 * x, 10)}


def gev(rng, n=100):
    return {"y": 100 + 30 * np.expm1(-0.1 * np.log(rng.exponential(size=n))) / 0.1}


def censored_weibull(rng, n=10_000):
    life = 1000 * rng.weibull(1.7, n)
    return {"t": life.clip(max=1200), "failed": (life <= 1200) * 1.0}


def logistic(rng, n=10_000, width=10):
    x = stats.multivariate_normal(cov=(1 + np.eye(width)) / 2).rvs(n, rng)
    y = rng.random(n) < expit(x @ np.linspace(-1, 1, width) - 0.5)
    return {"y": y * 1.0, **{f"x{j}": x[:, j].copy() for j in range(width)}}


def hierarchical(rng, n=919, levels=85):
    sizes = rng.lognormal(0, 1.1, levels)
    group = np.repeat(range(levels), 1 + rng.multinomial(n - levels, sizes / sizes.sum()))
    x = (rng.random(n) < 0.17) * 1.0
    return {"group": group, "x": x, "y": rng.normal(rng.normal(1.5, 0.33, levels)[group] - 0.7 * x, 0.75)}


def predator_and_prey(_, state, a=0.55, b=0.028, c=0.8, d=0.024):
    return [(a - b * state[1]) * state[0], (d * state[0] - c) * state[1]]


def lotka_volterra(rng):
    t = np.arange(1.0, 21)
    states = solve_ivp(predator_and_prey, (0, 20), [34, 6], t_eval=t, rtol=1e-10, atol=1e-10).y.T
    prey, predators = (states * rng.lognormal(0, 0.25, states.shape)).T
    return {"t": t, "prey": prey, "predators": predators}


def schools(_):
    """Rubin (1981)."""
    effects, errors = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
    return {"school": np.arange(8), "y": np.array(effects), "se": np.array(errors)}


def heavy_tails(rng, n=400):
    return {"y": 5e4 + 300 * rng.standard_t(4, n)}


def dose_response(rng, n=60):
    x = np.linspace(0, 10, n)
    return {"x": x, "y": rng.normal(1 + 3 * expit(x - 5), 0.2)}


def wide_logistic(rng, n=2000, width=100):
    x = rng.normal(size=(n, width))
    y = rng.random(n) < expit(x @ rng.normal(0, 0.1, width))
    return {"y": y * 1.0, **{f"x{j}": x[:, j].copy() for j in range(width)}}


def grouped(rng, n=5000, levels=200):
    group, x = rng.integers(levels, size=n), rng.normal(size=n)
    mean = rng.normal(size=levels)[group] + 0.5 * x
    return {"group": group, "x": x, "y": rng.normal(mean), "hit": (rng.random(n) < expit(mean)) * 1.0}


def item_response(rng, people=500, items=30):
    ability, difficulty = rng.normal(size=(people, 1)), rng.normal(size=items)
    right = rng.random((people, items)) < expit(rng.lognormal(0, 0.3, items) * (ability - difficulty))
    person, item = np.indices(right.shape).reshape(2, -1)
    return {"person": person, "item": item, "y": right.ravel() * 1.0}


def unequal_groups(rng, n, levels, spread):
    sizes = rng.lognormal(0, spread, levels)
    return rng.permutation(np.repeat(range(levels), 1 + rng.multinomial(n - levels, sizes / sizes.sum())))


def crossed(rng, n=10_000, students=500, lecturers=200):
    s, d, x = unequal_groups(rng, n, students, 0.5), unequal_groups(rng, n, lecturers, 1), rng.integers(2, size=n)
    effects = rng.normal(0, 0.32, students)[s] + rng.normal(0, 0.52, lecturers)[d]
    return {"s": s, "d": d, "x": x * 1.0, "y": rng.normal(3.3 - 0.1 * x + effects, 1.18)}


def slopes(rng, n=10_000, levels=1000):
    g, x1, x2 = unequal_groups(rng, n, levels, 0.5), *rng.normal(size=(2, n))
    covariance = np.outer([0.8, 0.5], [0.8, 0.5]) * [[1, 0.3], [0.3, 1]]
    intercept, slope = rng.multivariate_normal([-0.5, 0.7], covariance, levels, method="cholesky")[g].T
    return {"g": g, "x1": x1, "x2": x2, "y": rng.normal(intercept + slope * x1 - 0.4 * x2)}


def local_level(rng, n=200):
    return {"t": np.arange(n), "y": rng.normal(0.5 * rng.normal(size=n).cumsum())}


def returns(rng, n=1000):
    return {"t": np.arange(n), "y": rng.normal(0, np.exp(lfilter([0.25], [1, -0.95], rng.normal(size=n)) / 2 - 0.5))}


def regimes(rng, n=1000):
    """The chain keeps its state nine times in ten, and otherwise takes either of the other two."""
    state = (rng.choice(3, n, p=[0.9, 0.05, 0.05]).cumsum()) % 3
    return {"y": rng.normal(np.array([-2, 0, 3])[state], np.array([0.8, 1, 1.3])[state])}


def ratings(rng, n=2000, judges=100):
    g, x = np.arange(n) % judges, rng.normal(size=n)
    return {"g": g, "x": x, "y": np.digitize(rng.logistic(0.8 * x + rng.normal(0, 0.7, judges)[g]), [-2, -0.5, 0.7, 2])}


def _logistic_on(width):
    return f"y ~ bernoulli(logistic(linear({' + '.join(f'x{j}' for j in range(width))}))); coef ~ normal(0, 2.5)"


_EFFECTS = "u[group] ~ normal(mu, tau); mu ~ normal(0, 5); beta ~ normal(0, 5); tau ~ halfnormal(2)"

WORKLOADS = {
    "B1": (inverse_gamma, "y ~ invgamma; shape ~ chi2(2); scale ~ chi2(3)"),
    "B2": (line, "y ~ normal(a*x + b, sd); a ~ uniform(0, 10); b ~ normal(0, 5); sd ~ uniform(0, 30)"),
    "B3": (gev, "y ~ gev; loc ~ normal(100, 100); scale ~ halfnormal(100); shape ~ normal(0, 0.3)"),
    "B4": (censored_weibull, "survival(t, failed) ~ weibull; shape ~ lognormal(0, 1); scale ~ lognormal(7, 2)"),
    "B5": (logistic, _logistic_on(10)),
    "B6": (
        hierarchical,
        """y ~ normal(mu + tau*z[group] + beta*x, sigma); z[group] ~ normal(0, 1)
        mu ~ normal(0, 5); beta ~ normal(0, 5); tau ~ halfnormal(2); sigma ~ halfnormal(2)""",
    ),
    "B7": (
        lotka_volterra,
        """d(u)/d(t) = (a - b*v)*u; d(v)/d(t) = (e*u - c)*v; initial(u) = u0; initial(v) = v0
        prey ~ lognormal(log(u), su); predators ~ lognormal(log(v), sv)
        a ~ truncated(normal(1, 0.5), lower=0); b ~ truncated(normal(0.05, 0.05), lower=0)
        c ~ truncated(normal(1, 0.5), lower=0); e ~ truncated(normal(0.05, 0.05), lower=0)
        u0 ~ lognormal(log(10), 1); v0 ~ lognormal(log(10), 1); su ~ lognormal(-1, 1); sv ~ lognormal(-1, 1)""",
    ),
    "schools": (
        schools,
        "y ~ normal(theta[school], se); theta[school] ~ normal(mu, tau); mu ~ normal(0, 5); tau ~ halfcauchy(5)",
    ),
    "heavy tails": (
        heavy_tails,
        "y ~ student_t; df ~ lognormal(2, 1); loc ~ normal(5e4, 1e4); scale ~ halfnormal(1000)",
    ),
    "dose-response": (
        dose_response,
        """y ~ normal(a + b*logistic(k*(x - m)), sd); a ~ normal(0, 5); b ~ halfnormal(5)
        k ~ halfnormal(5); m ~ normal(5, 5); sd ~ halfnormal(1)""",
    ),
    "wide logistic": (wide_logistic, _logistic_on(100)),
    "mixed linear": (grouped, f"y ~ normal(u[group] + beta*x, sigma); sigma ~ halfnormal(2); {_EFFECTS}"),
    "mixed logistic": (grouped, f"hit ~ bernoulli(logistic(u[group] + beta*x)); {_EFFECTS}"),
    "W16": (
        item_response,
        """y ~ bernoulli(logistic(a[item]*(ability[person] - b[item])))
        ability[person] ~ normal(0, 1); a[item] ~ lognormal(0, 0.5); b[item] ~ normal(0, 2)""",
    ),
    "W17": (
        crossed,
        """y ~ x + (1 | s) + (1 | d); coef ~ normal(0, 5)
        sd_s ~ halfnormal(1); sd_d ~ halfnormal(1); scale ~ halfnormal(2)""",
    ),
    "W18": (
        slopes,
        """y ~ x1 + x2 + (1 + x1 | g); coef ~ normal(0, 5)
        sd_g ~ halfnormal(1); sd_g_x1 ~ halfnormal(1); corr_g_x1 ~ uniform(-1, 1); scale ~ halfnormal(2)""",
    ),
    "local level": (
        local_level,
        """y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]), tau); initial(level) ~ normal(0, 5)
        sd ~ halfnormal(2); tau ~ halfnormal(2)""",
    ),
    "volatility": (
        returns,
        """y ~ normal(0, exp(h[t]/2)); h[t] ~ normal(mu + phi*(lag(h[t]) - mu), tau)
        initial(h) ~ normal(mu, tau/sqrt(1 - phi^2)); mu ~ normal(0, 5); phi ~ uniform(-1, 1); tau ~ halfnormal(1)""",
    ),
    "hidden Markov": (
        regimes,
        "y ~ hmm(normal, k=3); loc ~ normal(0, 5); scale ~ halfnormal(2); transition ~ dirichlet(1, 1, 1)",
    ),
    "ordinal mixed": (
        ratings,
        "y ~ ordinal(b*x + u[g]); u[g] ~ normal(0, tau); b ~ normal(0, 2.5); tau ~ halfnormal(2); cut ~ normal(0, 5)",
    ),
}


def workload(name, **size):
    make, model = WORKLOADS[name]
    return make(np.random.default_rng(list(WORKLOADS).index(name) + 1), **size), model
