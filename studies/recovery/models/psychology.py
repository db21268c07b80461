"""Psychophysics, learning and choice."""

import numpy as np
from scipy import stats
from scipy.special import expit

from recovery.models._simulation import (
    draw,
    gamma_around,
    panel,
)
from recovery.problem import Problem


def psychometric_lapses(rng):
    """A two-alternative Weibull function of contrast, whose lapse rate is often at a bound."""
    p = draw(rng, alpha=(0.008, 0.04), beta=(1.5, 4), lapse=(0.002, 0.05))
    contrast = np.geomspace(0.002, 0.12, 15)
    correct = rng.binomial(40, 0.5 + (0.5 - p.lapse) * -np.expm1(-((contrast / p.alpha) ** p.beta)))
    model = """
        correct ~ binomial(40, 0.5 + (0.5 - lapse)*(1 - exp(-(contrast/alpha)^beta)))
        require 0 <= lapse <= 0.06
    """
    return Problem({"contrast": contrast, "correct": correct}, model, vars(p))


def observers_with_lapses(rng):
    """Judgements of duration in milliseconds, with a point of equality for each observer."""
    p = draw(rng, pse=(470, 540), tau=(15, 45), jnd=(30, 70), lapse=(0.02, 0.06))
    observer, ms = panel(12, np.arange(300, 701, 50))
    centre = rng.normal(p.pse, p.tau, 12)[observer]
    longer = rng.binomial(30, p.lapse + (1 - 2 * p.lapse) * stats.norm.cdf(ms, centre, p.jnd))
    model = """
        longer ~ binomial(30, lapse + (1 - 2*lapse)*normal_cdf((ms - centre[observer])/jnd))
        centre[observer] ~ normal(pse, tau)
    """
    return Problem({"observer": observer, "ms": ms, "longer": longer}, model, vars(p))


def ex_gaussian_times(rng):
    """Reaction times in milliseconds, as a normal plus an exponential."""
    p = draw(rng, mu=(350, 550), sigma=(25, 60), tau=(70, 200))
    model = "rt ~ density(-log(tau) + (mu - rt)/tau + sigma^2/(2*tau^2) + log(normal_cdf((rt - mu)/sigma - sigma/tau)))"
    return Problem({"rt": rng.normal(p.mu, p.sigma, 200) + rng.exponential(p.tau, 200)}, model, vars(p))


def risky_choices(rng):
    """Choices between a gamble and a sure sum, by prospect theory."""
    p = draw(rng, rho=(0.7, 1), aversion=(1.2, 2.8), temperature=(1, 3))
    gain, loss = rng.uniform(10, 100, 300), rng.uniform(5, 50, 300) * (rng.random(300) < 0.6)
    sure = np.where(loss > 0, 0, gain * rng.uniform(0.2, 0.7, 300))
    value = 0.5 * gain**p.rho - 0.5 * p.aversion * loss**p.rho - sure**p.rho
    data = {"gain": gain, "loss": loss, "sure": sure, "gambled": rng.binomial(1, expit(value / p.temperature))}
    model = "gambled ~ bernoulli(logistic((0.5*gain^rho - 0.5*aversion*loss^rho - sure^rho)/temperature))"
    return Problem(data, model, vars(p))


def reinforcement_learning(rng):
    """Acceptances of an offer whose value is learnt by the Rescorla-Wagner rule."""
    p = draw(rng, rate=(0.1, 0.5), beta=(3, 8), bias=(0.4, 0.6))
    reward, value = rng.binomial(1, np.tile(np.repeat([0.8, 0.2], 30), 5)), [0.5]
    for each in reward[:-1]:
        value.append(value[-1] + p.rate * (each - value[-1]))
    model = """
        accept ~ bernoulli(logistic(beta*(V - bias)))
        V = lag(V) + rate*(lag(reward) - lag(V)); initial(V) = 0.5
        require 0 < rate < 1
    """
    accept = rng.binomial(1, expit(p.beta * (np.array(value) - p.bias)))
    return Problem({"reward": reward, "accept": accept}, model, vars(p))


def practice_curves(rng):
    """The power law of practice with gamma errors, and a pace for each person."""
    p = draw(rng, floor=(400, 700), gain=(800, 2000), c=(0.4, 0.9), tau=(0.1, 0.3), shape=(40, 150))
    person, trial = panel(15, [1, 2, 3, 5, 8, 12, 20, 35, 60, 100])
    ms = gamma_around(rng, (p.floor + p.gain * trial**-p.c) * rng.lognormal(0, p.tau, 15)[person], p.shape)
    model = "ms ~ gamma_mean((floor + gain*trial^(-c))*exp(u[person]), shape); u[person] ~ normal(0, tau)"
    return Problem({"person": person, "trial": trial, "ms": ms}, model, vars(p))
