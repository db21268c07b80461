"""Economics, finance and time series."""

import numpy as np
from scipy import stats
from scipy.special import expit

from recovery.models._simulation import (
    between,
    draw,
    right_censored,
)
from recovery.problem import Problem


def _garch(shocks, w, a, b, first, down=0.0):
    h, returns = first, []
    for shock in shocks:
        returns.append(np.sqrt(h) * shock)
        h = w + (a + down * (returns[-1] < 0)) * returns[-1] ** 2 + b * h
    return np.array(returns)


def ces_production(rng):
    """Output with a constant elasticity of substitution, from capital in dollars and labour in hours."""
    p = draw(rng, A=(1, 8), delta=(0.3, 0.7), rho=(0.3, 1.5), nu=(0.85, 1.1), sd=(0.05, 0.15))
    hours = rng.lognormal(13, 1, 120)
    capital = hours * rng.lognormal(0.5, 1.2, 120)
    mean = p.A * (p.delta * capital**-p.rho + (1 - p.delta) * hours**-p.rho) ** (-p.nu / p.rho)
    model = "log(Y) ~ normal(log(A) - nu/rho*log(delta*K^(-rho) + (1 - delta)*L^(-rho)), sd); require 0 < delta < 1"
    return Problem({"K": capital, "L": hours, "Y": rng.lognormal(np.log(mean), p.sd)}, model, vars(p))


def stochastic_frontier(rng):
    """Farms that fall short of a frontier by a half-normal amount, as a density written out."""
    p = draw(rng, b0=(1, 4), b1=(0.5, 0.9), su=(0.3, 0.6), sv=(0.1, 0.2))
    x = rng.normal(9, 1, 200)
    y = rng.normal(p.b0 + p.b1 * x, p.sv) - np.abs(rng.normal(0, p.su, 200))
    model = """
        y ~ density(log(2/s) - log(2*pi)/2 - e^2/(2*s^2) + log(normal_cdf(-e*su/(sv*s))))
        e = y - b0 - b1*x; s = sqrt(su^2 + sv^2)
        require su > 0; require sv > 0
    """
    return Problem({"x": x, "y": y}, model, vars(p))


def tobit_spending(rng):
    """Spending on durables, which is censored at zero, against income in dollars."""
    p = draw(rng, a=(-4000, -2000), b=(0.04, 0.08), s0=(600, 1200), g=(3e-6, 1e-5))
    income = rng.lognormal(10.8, 0.5, 250)
    wish = rng.normal(p.a + p.b * income, p.s0 * np.exp(p.g * income))
    data = {"income": income, "lo": np.where(wish > 0, wish, np.nan), "hi": np.maximum(wish, 0)}
    return Problem(data, "between(lo, hi) ~ normal(a + b*income, s0*exp(g*income))", vars(p))


def yield_curve(rng):
    """Nelson and Siegel's yields against maturity in days."""
    p = draw(rng, b0=(0.03, 0.06), b1=(-0.035, -0.01), b2=(0.015, 0.05), tau=(300, 1200), sd=(1e-4, 5e-4))
    days = 365 * np.array([1 / 12, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 25, 30])
    slope = -np.expm1(-days / p.tau) * p.tau / days
    y = rng.normal(p.b0 + p.b1 * slope + p.b2 * (slope - np.exp(-days / p.tau)), p.sd)
    model = "y ~ normal(b0 + b1*f + b2*(f - exp(-days/tau)), sd); f = (1 - exp(-days/tau))/(days/tau)"
    return Problem({"days": days, "y": y}, model, vars(p))


def persistent_garch(rng):
    """Daily returns as fractions, with a variance so persistent that its weights often sum to 1."""
    p = draw(rng, mu=(-5e-4, 1e-3), w=(1e-6, 3e-6), a=(0.1, 0.2))
    p.b = between(rng, 0.98, 0.999) - p.a
    returns = p.mu + _garch(rng.normal(size=500), p.w, p.a, p.b, 1e-4)
    model = "r ~ normal(mu, sqrt(h)); h = w + a*lag(r - mu)^2 + b*lag(h); initial(h) = 1e-4; require a + b < 1"
    return Problem({"r": returns}, model, vars(p))


def asymmetric_garch(rng):
    """A GJR variance that answers mostly to falls, with Student's t shocks."""
    p = draw(rng, w=(0.03, 0.1), a=(0.002, 0.03), g=(0.1, 0.2), b=(0.75, 0.85), df=(5, 9))
    returns = _garch(rng.standard_t(p.df, 800) * np.sqrt(1 - 2 / p.df), p.w, p.a, p.b, 1, p.g)
    model = """
        r ~ student_t(df, 0, sqrt(h*(df - 2)/df))
        h = w + (a + g*(lag(r) < 0))*lag(r)^2 + b*lag(h)
        initial(h) = 1
        require a >= 0; require w > 0; require b >= 0; require a + g/2 + b < 1
    """
    return Problem({"r": returns}, model, vars(p))


def short_arma(rng):
    """Sixty values of an ARMA(1, 1) far from zero, whose moving average is close to a unit root."""
    p = draw(rng, mu=(500, 5000), phi=(0.2, 0.7), theta=(0.7, 0.98), sd=(5, 40))
    shocks, y = np.r_[0, rng.normal(0, p.sd, 59)], [p.mu]
    for i in range(1, 60):
        y.append(p.mu + p.phi * (y[-1] - p.mu) + p.theta * shocks[i - 1] + shocks[i])
    model = "y ~ normal(m, sd); m = mu + phi*(lag(y) - mu) + theta*lag(e); e = y - m; require -1 < theta < 1"
    return Problem({"y": np.array(y)}, model, vars(p))


def smooth_transition(rng):
    """An autoregression that passes smoothly between two regimes of unemployment."""
    p = draw(rng, c1=(2.2, 2.8), f1=(0.6, 0.7), jump=(-2.2, -1.5), steep=(3, 6), at=(5.7, 6.3), sd=(0.5, 0.7))
    y = [6.0]
    for shock in rng.normal(0, p.sd, 399):
        y.append(p.c1 + p.f1 * y[-1] + p.jump * expit(p.steep * (y[-1] - p.at)) + shock)
    model = "y ~ normal(c1 + f1*lag(y) + jump*logistic(steep*(lag(y) - at)), sd)"
    return Problem({"y": np.array(y)}, model, vars(p))


def advertising_carryover(rng):
    """Weekly sales that saturate in a decaying stock of advertising, in dollars."""
    p = draw(rng, base=(1e5, 4e5), lift=(1e5, 3e5), half=(2e4, 8e4), keep=(0.3, 0.8), sd=(5e3, 1.5e4))
    spend, stock = rng.lognormal(10, 0.8, 104) * (rng.random(104) < 0.45), [0.0]
    for dollars in spend[1:]:
        stock.append(dollars + p.keep * stock[-1])
    sales = rng.normal(p.base + p.lift * np.array(stock) / (p.half + np.array(stock)), p.sd)
    model = """
        sales ~ normal(base + lift*stock/(half + stock), sd)
        stock = spend + keep*lag(stock); initial(stock) = 0
        require 0 <= keep < 1
    """
    return Problem({"spend": spend, "sales": sales}, model, vars(p))


def short_rate(rng):
    """A monthly interest rate by Cox, Ingersoll and Ross."""
    p = draw(rng, k=(0.4, 1.5), m=(0.03, 0.06), s=(0.05, 0.12))
    c, x = p.s**2 * -np.expm1(-p.k / 12) / (4 * p.k), [p.m]
    for _ in range(299):
        x.append(c * rng.noncentral_chisquare(4 * p.k * p.m / p.s**2, x[-1] * np.exp(-p.k / 12) / c))
    return Problem({"t": np.arange(300) / 12, "x": np.array(x)}, "d(x) = k*(m - x)*d(t) + s*sqrt(x)*d(W)", vars(p))


def losses_above_deductible(rng):
    """Burr losses, recorded only above each policy's deductible and capped at its limit."""
    p = draw(rng, shape1=(0.7, 1.5), shape2=(1.5, 2.5), scale=(5e3, 3e4))
    loss = stats.burr12.rvs(p.shape2, p.shape1, scale=p.scale, size=400, random_state=rng)
    deductible = rng.choice([500.0, 1000, 2500], 400)
    data = {**right_censored(loss[loss > deductible], 1e5), "deductible": deductible[loss > deductible]}
    return Problem(data, "survival(time, event) ~ truncated(burr, lower=deductible)", vars(p))


def temperature_hinge(rng):
    """A trend that steepens in an unknown calendar year."""
    p = draw(rng, a=(286.5, 287.5), b1=(0, 0.005), b2=(0.01, 0.025), knot=(1955, 1990), sd=(0.07, 0.15))
    year = np.arange(1880.0, 2024)
    kelvin = rng.normal(p.a + p.b1 * (year - 1880) + p.b2 * np.maximum(year - p.knot, 0), p.sd)
    model = "kelvin ~ normal(a + b1*(year - 1880) + b2*max(year - knot, 0), sd)"
    return Problem({"year": year, "kelvin": kelvin}, model, vars(p))


def electricity_demand(rng):
    """A load in watts with one threshold for heating and one for cooling, and heavy-tailed errors."""
    p = draw(rng, base=(2e9, 4e9), heat=(5e7, 1.5e8), Th=(284, 289), cool=(8e7, 2e8), Tc=(293, 297), s=(5e7, 1.2e8))
    kelvin = rng.uniform(268, 308, 200)
    mean = p.base + p.heat * np.maximum(p.Th - kelvin, 0) + p.cool * np.maximum(kelvin - p.Tc, 0)
    model = "load ~ student_t(4, base + heat*max(Th - T, 0) + cool*max(T - Tc, 0), s); require Th < Tc"
    return Problem({"T": kelvin, "load": mean + p.s * rng.standard_t(4, 200)}, model, vars(p))
