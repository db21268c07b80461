"""Population kinetics, growth curves and differential equations."""

import numpy as np
from scipy.special import expit

from calibration.inner import absorbed, any_effects, errors, linear_effects, normal, solve, table, unit
from calibration.outer import posterior

HOURS = np.array([0.5, 1, 2, 4, 7, 12, 24])


def flip_flop_clearance(rng):
    """With an effect on clearance, the two rates swap exactly, and only their priors tell them apart."""
    u, ka, ke = unit(rng), rng.uniform(1, 2), rng.uniform(0.07, 0.15)
    t, ka, ke, centre = u * HOURS, ka / u, ke / u, np.log(0.4 / u)
    y = rng.lognormal(np.log(100 * ke * absorbed(t, ka, ke) / rng.lognormal(np.log(3 / u), 0.3, (12, 1))), 0.15)

    def likelihood(ka, ke, m, tau, sd):
        value, z = linear_effects(np.log(y), np.log(100 * ke * absorbed(t, ka, ke)) - m, [-tau], sd)
        return value, lambda r: {"cl[0]": np.exp(m + tau * z(0, r))}

    model = "y ~ lognormal(log(100*ke*ka/(cl[g]*(ka - ke))*(exp(-ke*t) - exp(-ka*t))), sd); cl[g] ~ lognormal(m, tau)"
    priors = f"""ka ~ lognormal({centre + rng.uniform(0, 1.2):.3g}, 1); ke ~ lognormal({centre:.3g}, 1)
        m ~ normal({-np.log(u):.3g}, 2); tau ~ halfnormal(1); sd ~ halfnormal(1)"""
    starts = [(*rates, np.log(3 / u), 0.3, 0.15) for rates in ((ka, ke), (ke, ka))]
    return posterior(table(y, t=t), model, priors, likelihood, "ka ke tau", starts)


def flip_flop_absorption(rng):
    """With an effect on absorption the swap is not exact, and the modes differ in every effect."""
    u, ka, ke = unit(rng), rng.uniform(0.8, 1.5), rng.uniform(0.1, 0.2)
    y = u * rng.normal(10 * absorbed(HOURS, rng.lognormal(np.log(ka), 0.1, (8, 1)), ke), 0.8)

    def likelihood(m, tau, ke, c, sd):
        value, z = any_effects(errors(sd), y, lambda z: c * absorbed(HOURS, np.exp(m + tau * z), ke), 40)
        return value, lambda r: {"ka[0]": np.exp(m + tau * z(0, r))}

    model = "y ~ normal(c*ka[g]/(ka[g] - ke)*(exp(-ke*t) - exp(-ka[g]*t)), sd); ka[g] ~ lognormal(m, tau)"
    priors = f"""m ~ normal(-1, 1); tau ~ halfnormal(0.3); ke ~ lognormal(-1, 1)
        c ~ lognormal({np.log(20 * u):.3g}, 1); sd ~ halfnormal({2 * u})"""
    starts = [(np.log(ka), 0.1, ke, 10 * u, 0.8 * u), (np.log(ke), 0.05, ka, 10 * u * ka / ke, 0.8 * u)]
    return posterior(table(y, t=HOURS), model, priors, likelihood, "ke tau c", starts, restarts=2)


def bolus_population(rng):
    u, k, t = unit(rng), rng.uniform(0.1, 0.3), HOURS[:6]
    y = u * rng.normal(10 * np.exp(-rng.lognormal(np.log(k), 0.3, (14, 1)) * t), 0.7)

    def likelihood(m, tau, c, sd):
        value, z = any_effects(errors(sd), y, lambda z: c * np.exp(-np.exp(m + tau * z) * t), 56)
        return value, lambda r: {"k[0]": np.exp(m + tau * z(0, r))}

    model = "y ~ normal(c*exp(-k[g]*t), sd); k[g] ~ lognormal(m, tau)"
    priors = (
        f"m ~ normal(-1, 1); tau ~ halfnormal(0.5); c ~ lognormal({np.log(8 * u):.3g}, 1); sd ~ halfnormal({2 * u})"
    )
    start = (np.log(k), 0.3, 10 * u, 0.7 * u)
    return posterior(table(y, t=t), model, priors, likelihood, "m tau sd", [start], power=16, restarts=1)


def tree_growth(rng):
    u, middle, width, t = unit(rng), rng.uniform(600, 900), rng.uniform(200, 350), np.linspace(100, 1600, 7)
    y = u * rng.normal(rng.normal(200, 30, (10, 1)) * expit((t - middle) / width), 8)

    def likelihood(m, tau, middle, width, sd):
        shape = expit((t - middle) / width)
        value, z = linear_effects(y, m * shape, [tau * shape], sd)
        return value, lambda r: {"top[0]": m + tau * z(0, r)}

    model = "y ~ normal(top[g]*logistic((t - middle)/width), sd); top[g] ~ normal(m, tau)"
    priors = f"""m ~ normal({200 * u}, {100 * u}); tau ~ halfnormal({50 * u}); middle ~ normal(800, 400)
        width ~ lognormal(5.5, 1); sd ~ halfnormal({20 * u})"""
    start = (200 * u, 30 * u, middle, width, 8 * u)
    return posterior(table(y, t=t), model, priors, likelihood, "tau middle width", [start])


def epidemic(rng):
    people, t = float(rng.integers(500, 5000)), np.arange(1.0, 15)

    def infected(beta, gamma, i0):
        def slope(log_s, log_i):
            return -beta * np.exp(log_i), beta * np.exp(log_s) - gamma

        return people * np.exp(solve(slope, (np.log1p(-i0 / people), np.log(i0 / people)), 1, 14)[1])

    true = rng.uniform(1.2, 1.9), rng.uniform(0.3, 0.55), rng.uniform(1, 4)
    y = rng.poisson(infected(*np.reshape(true, (3, 1, 1)))[0])

    def likelihood(*parameters):
        mean = infected(*parameters)
        return (y * np.log(mean) - mean).sum(1)

    model = f"""d(S)/d(t) = -beta*S*I/{people}; d(I)/d(t) = beta*S*I/{people} - gamma*I
        initial(S) = {people} - i0; initial(I) = i0; y ~ poisson(I)"""
    priors = "beta ~ lognormal(0, 0.7); gamma ~ lognormal(-1, 0.7); i0 ~ lognormal(0.5, 1)"
    return posterior({"y": y, "t": t}, model, priors, likelihood, "beta gamma i0", [true], power=16, restarts=2)


def oral_dose_equations(rng):
    u, ka, ke, t = unit(rng), rng.uniform(0.8, 2), rng.uniform(0.08, 0.2), np.geomspace(0.25, 24, 11)
    y = rng.lognormal(np.log(100 * absorbed(t, ka, ke) / (30 * u)), 0.1)

    def likelihood(ka, ke, volume, sd):
        return normal(np.log(y), np.log(100 * absorbed(t, ka, ke) / volume), sd).sum(1)

    model = """d(gut)/d(t) = -ka*gut; d(body)/d(t) = ka*gut - ke*body; initial(gut) = 100; initial(body) = 0
        y ~ lognormal(log(body/volume), sd)"""
    priors = f"""ka ~ lognormal(-0.5, 1.5); ke ~ lognormal(-1, 1.5); volume ~ lognormal({np.log(15 * u):.3g}, 1.5)
        sd ~ halfnormal(0.3)"""
    starts = [(ka, ke, 30 * u, 0.1), (ke, ka, 30 * u * ke / ka, 0.1)]
    return posterior({"y": y, "t": t}, model, priors, likelihood, "ka ke volume sd", starts, power=18)
