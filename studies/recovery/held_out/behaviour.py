"""Psychophysics, decisions, neuroscience and sport."""

import numpy as np
from scipy import special

from recovery.held_out._helpers import _cross, _draw, _labels
from recovery.problem import Problem


def contrast_detection(rng: np.random.Generator) -> Problem:
    """A Weibull psychometric function for two alternatives, with lapses and a threshold for each observer."""
    p = _draw(rng, log_threshold=(-4.9, -4), spread=(0.2, 0.4), slope=(2, 3.8), lapse=(0.015, 0.05))
    observer, contrast = _cross(np.arange(12), np.geomspace(0.002, 0.064, 9))
    threshold = rng.lognormal(p.log_threshold, p.spread, 12)[observer]
    chance = 0.5 + (0.5 - p.lapse) * -np.expm1(-((contrast / threshold) ** p.slope))
    model = """
        correct ~ binomial(50, 0.5 + (0.5 - lapse)*(1 - exp(-(contrast/threshold[observer])^slope)))
        threshold[observer] ~ lognormal(log_threshold, spread)
    """
    data = {"observer": _labels("O", observer), "contrast": contrast, "correct": rng.binomial(50, chance)}
    return Problem(data, model, vars(p))


def risky_choice(rng: np.random.Generator) -> Problem:
    """Choices between a gamble and a sure sum under prospect theory, with weighted probabilities."""
    p = _draw(rng, alpha=(0.7, 0.95), aversion=(1.3, 2.6), gamma=(0.55, 0.85), temperature=(1, 2.5))
    n = 400
    gain, chance = rng.integers(10, 101, n).astype(float), rng.choice([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95], n)
    is_mixed = rng.random(n) < 0.5
    loss = is_mixed * np.minimum(gain * chance / (1 - chance) * rng.uniform(0.1, 1, n), 100).round()
    sure = ~is_mixed * (gain * chance * rng.uniform(0.3, 1.4, n)).round()

    def weight(probability: np.ndarray) -> np.ndarray:
        return probability**p.gamma / (probability**p.gamma + (1 - probability) ** p.gamma) ** (1 / p.gamma)

    value = weight(chance) * gain**p.alpha - p.aversion * weight(1 - chance) * loss**p.alpha
    gambled = rng.binomial(1, special.expit((value - sure**p.alpha) / p.temperature))
    model = """
        gambled ~ bernoulli(logistic((value - sure^alpha)/temperature))
        value = (chance^gamma*gain^alpha - aversion*(1 - chance)^gamma*loss^alpha)/total
        total = (chance^gamma + (1 - chance)^gamma)^(1/gamma)
    """
    return Problem({"gain": gain, "loss": loss, "sure": sure, "chance": chance, "gambled": gambled}, model, vars(p))


def direction_tuning(rng: np.random.Generator) -> Problem:
    """Spike counts of a visual neuron, with two opposite peaks in degrees and a saturating gain for contrast."""
    p = _draw(rng, rest=(1, 6), Rmax=(25, 70), null=(0.2, 0.7), kappa=(3, 9), pref=(0, 360), c50=(12, 35), n=(1.5, 3))
    direction, contrast, _ = _cross(np.arange(0, 360, 22.5), [6.0, 12, 25, 50, 100], np.arange(3))
    cosine = np.cos(np.radians(direction - p.pref))
    tuning = np.exp(p.kappa * (cosine - 1)) + p.null * np.exp(p.kappa * (-cosine - 1))
    spikes = rng.poisson(1.5 * (p.rest + p.Rmax * tuning / (1 + (p.c50 / contrast) ** p.n)))
    model = """
        spikes ~ poisson(1.5*(rest + Rmax*tuning*contrast^n/(contrast^n + c50^n)))
        tuning = exp(kappa*(cos(angle) - 1)) + null*exp(kappa*(cos(angle + pi) - 1))
        angle = (direction - pref)*pi/180
    """
    return Problem({"direction": direction, "contrast": contrast, "spikes": spikes}, model, vars(p))


def reaction_times(rng: np.random.Generator) -> Problem:
    """Ex-Gaussian reaction times in milliseconds, as a hand-written density whose centre falls with intensity."""
    p = _draw(rng, floor=(220, 320), k=(120, 260), power=(0.3, 0.6), sigma=(18, 40), tau=(50, 130))
    luminance = np.repeat([0.3, 1, 3, 10, 50, 300], 55)
    rt = rng.normal(p.floor + p.k * luminance**-p.power, p.sigma) + rng.exponential(p.tau, luminance.size)
    model = """
        rt ~ density(-log(tau) + (mu - rt)/tau + sigma^2/(2*tau^2) + log(normal_cdf((rt - mu)/sigma - sigma/tau)))
        mu = floor + k*luminance^(-power)
    """
    return Problem({"luminance": luminance, "rt": rt.round()}, model, vars(p))


def synaptic_current(rng: np.random.Generator) -> Problem:
    """A synaptic current with an unknown onset, a rise and two decays, in seconds and amperes."""
    p = _draw(rng, hold=(-6e-11, -1e-11), peak=(-4e-10, -1.2e-10), onset=(0.008, 0.016), rise=(5e-4, 1.2e-3))
    q = _draw(rng, fast=(3e-3, 6e-3), slow=(0.02, 0.04), share=(0.5, 0.75), sd=(2e-12, 5e-12))
    t = np.arange(400) * 2.5e-4
    since = np.maximum(t - p.onset, 0)
    decay = q.share * np.exp(-since / q.fast) + (1 - q.share) * np.exp(-since / q.slow)
    current = rng.normal(p.hold + p.peak * -np.expm1(-since / p.rise) * decay, q.sd)
    model = """
        current ~ normal(hold + peak*(1 - exp(-s/rise))*(share*exp(-s/fast) + (1 - share)*exp(-s/slow)), sd)
        s = max(t - onset, 0)
    """
    return Problem({"t": t, "current": current}, model, vars(p) | vars(q))


def sprint_splits(rng: np.random.Generator) -> Problem:
    """Radar speeds over a 100-metre sprint, with acceleration, fatigue, and a top speed for each athlete."""
    p = _draw(rng, top=(9, 11), spread=(0.3, 0.7), tau=(1, 1.4), delay=(0.12, 0.25), fade=(0.06, 0.16))
    p.tired, p.sd = float(rng.uniform(5.5, 7.5)), float(rng.uniform(0.06, 0.14))
    athlete, t = _cross(np.arange(10), np.arange(0.5, 11.1, 0.5))
    top = rng.normal(p.top, p.spread, 10)[athlete]
    mean = top * -np.expm1(-(t - p.delay) / p.tau) - p.fade * np.maximum(t - p.tired, 0)
    model = """
        speed ~ normal(vmax[athlete]*(1 - exp(-(t - delay)/tau)) - fade*max(t - tired, 0), sd)
        vmax[athlete] ~ normal(top, spread)
    """
    return Problem({"athlete": _labels("A", athlete), "t": t, "speed": rng.normal(mean, p.sd)}, model, vars(p))


def golf_putts(rng: np.random.Generator) -> Problem:
    """The share of putts holed by distance in feet, from errors of angle and of strength."""
    p = _draw(rng, sd_angle=(0.8, 1.5), sd_length=(0.06, 0.11), precision=(400, 2000))
    feet = np.r_[np.arange(3.0, 21), np.arange(22.0, 62, 3)]
    tries = rng.poisson(9000 / feet)
    on_line = 2 * special.ndtr(np.degrees(np.arctan(0.107 / feet)) / p.sd_angle) - 1
    error = (feet + 1) * p.sd_length
    chance = 0.98 * on_line * (special.ndtr(2 / error) - special.ndtr(-1 / error))
    holed = rng.binomial(tries, rng.beta(p.precision * chance, p.precision * (1 - chance)))
    model = """
        holed ~ beta_binomial(tries, precision*chance, precision*(1 - chance))
        chance = 0.98*on_line*(normal_cdf(2/((feet + 1)*sd_length)) - normal_cdf(-1/((feet + 1)*sd_length)))
        on_line = 2*normal_cdf(arctan(0.107/feet)*180/pi/sd_angle) - 1
    """
    return Problem({"feet": feet, "tries": tries, "holed": holed}, model, vars(p))
