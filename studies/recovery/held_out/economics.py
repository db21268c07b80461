"""Economics, finance, insurance, marketing and demography."""

import numpy as np
from scipy import stats

from recovery.held_out._helpers import _cross, _draw, _labels, _negbinom
from recovery.problem import Problem


def ces_production(rng: np.random.Generator) -> Problem:
    """A production function of constant elasticity of substitution, with technical progress by calendar year."""
    p = _draw(rng, A=(20, 90), growth=(0.005, 0.025), delta=(0.4, 0.8), rho=(0.25, 0.8), nu=(0.88, 1.08))
    p.sd = float(rng.uniform(0.05, 0.12))
    n = 180
    year = rng.integers(1995, 2021, n).astype(float)
    labour = rng.lognormal(5, 1, n).round() + 1
    capital = labour * rng.lognormal(1.5, 1.2, n)
    inputs = (p.delta * capital**-p.rho + (1 - p.delta) * labour**-p.rho) ** (-p.nu / p.rho)
    output = rng.lognormal(np.log(p.A * inputs) + p.growth * (year - 1995), p.sd)
    model = """
        log(output) ~ normal(log(A) + growth*(year - 1995) - nu/rho*log(delta*K^(-rho) + (1 - delta)*L^(-rho)), sd)
    """
    return Problem({"year": year, "K": capital, "L": labour, "output": output}, model, vars(p))


def asymmetric_volatility(rng: np.random.Generator) -> Problem:
    """A GJR-GARCH with Student's innovations, for daily returns as fractions."""
    p = _draw(rng, mu=(1e-4, 6e-4), alpha=(0.03, 0.06), gamma=(0.08, 0.16), beta=(0.76, 0.84), nu=(5, 9))
    p.omega = 1.5e-4 * (1 - p.alpha - p.gamma / 2 - p.beta)
    shocks = rng.standard_t(p.nu, 1500) * np.sqrt((p.nu - 2) / p.nu)
    variance, returns = 1.5e-4, []
    for shock in shocks:
        surprise = np.sqrt(variance) * shock
        returns.append(p.mu + surprise)
        variance = p.omega + (p.alpha + p.gamma * (surprise < 0)) * surprise**2 + p.beta * variance
    model = """
        ret ~ student_t(nu, mu, sqrt(h*(nu - 2)/nu))
        h = omega + alpha*lag(ret - mu)^2 + gamma*min(lag(ret - mu), 0)^2 + beta*lag(h)
        initial(h) = 0.00015
        require alpha + gamma/2 + beta < 1
        require nu > 2
    """
    return Problem({"ret": np.array(returns)}, model, vars(p))


def svensson_yield_curve(rng: np.random.Generator) -> Problem:
    """Svensson's curve through one day's zero-coupon yields, in per cent."""
    p = _draw(rng, b0=(3, 5), b1=(-2.8, -1), b2=(-5, -2), b3=(2.5, 6), tau1=(0.7, 1.8), tau2=(7, 12), sd=(0.008, 0.025))
    maturity = np.sort(np.r_[1 / 12, 0.25, 0.5, 0.75, rng.uniform(1, 10, 34), rng.uniform(10, 30, 14), 40, 50])
    x1, x2 = maturity / p.tau1, maturity / p.tau2
    slope1, slope2 = -np.expm1(-x1) / x1, -np.expm1(-x2) / x2
    curve = p.b0 + p.b1 * slope1 + p.b2 * (slope1 - np.exp(-x1)) + p.b3 * (slope2 - np.exp(-x2))
    model = """
        rate ~ normal(b0 + b1*f1 + b2*(f1 - exp(-maturity/tau1)) + b3*(f2 - exp(-maturity/tau2)), sd)
        f1 = (1 - exp(-maturity/tau1))/(maturity/tau1)
        f2 = (1 - exp(-maturity/tau2))/(maturity/tau2)
        require 0 < tau1 < tau2
    """
    return Problem({"maturity": maturity, "rate": rng.normal(curve, p.sd)}, model, vars(p))


def product_adoption(rng: np.random.Generator) -> Problem:
    """Bass diffusion of quarterly sales in several regions, each with its own share of households to win."""
    p = _draw(rng, p=(0.002, 0.012), q=(0.15, 0.35), log_share=(-3, -1.5), spread=(0.2, 0.5), size=(25, 90))
    region, quarter = _cross(np.arange(9), np.arange(1.0, 29))
    households = rng.lognormal(13, 0.7, 9).round(-3)[region]

    def adopted(t: np.ndarray) -> np.ndarray:
        waiting = np.exp(-(p.p + p.q) * t)
        return (1 - waiting) / (1 + p.q / p.p * waiting)

    market = households * rng.lognormal(p.log_share, p.spread, 9)[region]
    units = _negbinom(rng, market * (adopted(quarter) - adopted(quarter - 1)), p.size)
    model = """
        units ~ negbinom(households*share[region]*(F1 - F0), size)
        F1 = (1 - exp(-(p + q)*quarter))/(1 + q/p*exp(-(p + q)*quarter))
        F0 = (1 - exp(-(p + q)*(quarter - 1)))/(1 + q/p*exp(-(p + q)*(quarter - 1)))
        share[region] ~ lognormal(log_share, spread)
    """
    data = {"region": _labels("R", region), "quarter": quarter, "households": households, "units": units}
    return Problem(data, model, vars(p))


def advertising_carryover(rng: np.random.Generator) -> Problem:
    """Weekly revenue from advertising that carries over and saturates, beside price and season, in dollars."""
    p = _draw(rng, base=(8e5, 1.5e6), lift=(2.5e5, 6e5), half=(6e4, 1.4e5), slope=(1.4, 2.6), carry=(0.35, 0.7))
    q = _draw(rng, elasticity=(-1.8, -0.7), season=(0.04, 0.12), peak=(5, 25), sd=(1.5e4, 4e4))
    n = 156
    week = np.arange(1.0, n + 1)
    spend = (rng.gamma(2.5, 4e4, n) * (rng.random(n) < 0.5)).round(-2)
    spend[0] = 5e4
    price = rng.choice([3.99, 4.49, 4.99, 5.29], n)
    stock = spend.copy()
    for row in range(1, n):
        stock[row] += p.carry * stock[row - 1]
    baseline = p.base * (price / 4.99) ** q.elasticity * (1 + q.season * np.cos(2 * np.pi * (week - q.peak) / 52))
    revenue = rng.normal(baseline + p.lift / (1 + (p.half / stock) ** p.slope), q.sd)
    model = """
        revenue ~ normal(baseline + lift*adstock^slope/(half^slope + adstock^slope), sd)
        baseline = base*(price/4.99)^elasticity*(1 + season*cos(2*pi*(week - peak)/52))
        adstock = tv + carry*lag(adstock)
        initial(adstock) = 50000
    """
    return Problem({"week": week, "tv": spend, "price": price, "revenue": revenue}, model, vars(p) | vars(q))


def property_claims(rng: np.random.Generator) -> Problem:
    """Burr losses that scale with the sum insured, seen above a deductible and capped at a limit."""
    p = _draw(rng, a=(0.7, 1.5), g=(1.3, 2.2), theta=(15, 60), power=(0.42, 0.55))
    n = 450
    insured = rng.lognormal(13, 1, n).round(-3)
    deductible, limit = rng.choice([1000.0, 2500.0, 10000.0], n), rng.choice([1e5, 2.5e5, 1e6], n)
    loss = stats.burr12.rvs(p.g, p.a, scale=p.theta * insured**p.power, random_state=rng)
    columns = {"insured": insured, "deductible": deductible, "loss": np.minimum(loss, limit), "limit": limit}
    data = {name: column[loss > deductible] for name, column in columns.items()}
    model = "survival(loss, loss < limit) ~ truncated(burr(a, g, theta*insured^power), lower=deductible)"
    return Problem(data, model, vars(p))


def mortality_by_age(rng: np.random.Generator) -> Problem:
    """Heligman and Pollard's eight parameters for childhood, the accident hump and old age."""
    p = _draw(rng, A=(5e-4, 2e-3), B=(0.01, 0.06), C=(0.09, 0.14), D=(5e-4, 1.4e-3), E=(7, 15), F=(19, 24))
    q = _draw(rng, G=(2e-5, 8e-5), H=(1.09, 1.11))
    age = np.arange(0.0, 91)
    lives = (rng.uniform(2e5, 5e5) * np.exp(-((age / 76) ** 5))).astype(int)
    hump = np.r_[0, p.D * np.exp(-p.E * np.log(age[1:] / p.F) ** 2)]
    odds = p.A ** ((age + p.B) ** p.C) + hump + q.G * q.H**age
    model = """
        deaths ~ binomial(lives, odds/(1 + odds))
        odds = A^((age + B)^C) + D*exp(-E*(log(max(age, 0.001)) - log(F))^2) + G*H^age
    """
    data = {"age": age, "lives": lives, "deaths": rng.binomial(lives, odds / (1 + odds))}
    return Problem(data, model, vars(p) | vars(q))
