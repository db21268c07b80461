"""The workloads in nutpie and NumPyro: 4 chains of 1,000 draws, compiled beforehand, on one core."""

import inspect
import logging

import numpy as np
from timing import draws_a_second


def _pymc_model(name, d, centred=True):
    import pymc as pm

    def by_level(key, sd, column):
        count = len(set(column))
        return (pm.Normal(key, 0, sd, shape=count) if centred else sd * pm.Normal(key, shape=count))[column]

    with pm.Model() as model:
        if name == "B1":
            pm.InverseGamma("y", pm.ChiSquared("shape", 2), pm.ChiSquared("scale", 3), observed=d["y"])
        elif name == "B4":
            shape, scale = pm.LogNormal("shape", 0, 1), pm.LogNormal("scale", 7, 2)
            pm.Weibull("t", shape, scale, observed=d["t"][d["failed"] == 1])
            # All the survivors in one term: five times faster than pm.Censored.
            pm.Potential("survivors", -(d["failed"] == 0).sum() * (d["t"].max() / scale) ** shape)
        elif name == "B6":
            effects = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 2) * pm.Normal("z", shape=len(set(d["group"])))
            mean = effects[d["group"]] + pm.Normal("beta", 0, 5) * d["x"]
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"])
        elif name.startswith("mixed"):
            effects = pm.Normal("u", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=len(set(d["group"])))
            mean = effects[d["group"]] + pm.Normal("beta", 0, 5) * d["x"]
            if name == "mixed linear":
                pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"])
            else:
                pm.Bernoulli("hit", logit_p=mean, observed=d["hit"].astype(int))
        elif name == "W17":
            fixed = pm.Normal("intercept", 0, 5) + pm.Normal("slope", 0, 5) * d["x"]
            mean = fixed + sum(by_level(key, pm.HalfNormal(f"sd_{key}", 1), d[key]) for key in "sd")
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"])
        elif name == "W18":
            sd, corr, coef = (
                pm.HalfNormal("sd", 1, shape=2),
                pm.Uniform("corr", -1, 1),
                pm.Normal("coef", 0, 5, shape=3),
            )
            level = by_level("level", sd[0], d["g"])
            slope = corr * sd[1] / sd[0] * level + by_level("rest", sd[1] * (1 - corr**2) ** 0.5, d["g"])
            mean = coef[0] + level + (coef[1] + slope) * d["x1"] + coef[2] * d["x2"]
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"])
        elif name == "local level":
            tau, first = pm.HalfNormal("tau", 2), pm.Normal.dist(0, 5)
            level = pm.GaussianRandomWalk("level", 0, tau, init_dist=first, shape=len(d["y"]))
            pm.Normal("y", level, pm.HalfNormal("sd", 2), observed=d["y"])
        elif name == "volatility":
            phi, tau = pm.Uniform("phi", -1, 1), pm.HalfNormal("tau", 1)
            first = pm.Normal.dist(0, tau / pm.math.sqrt(1 - phi**2))
            state = pm.AR("h", [phi], tau, init_dist=first, ar_order=1, shape=len(d["y"]))
            pm.Normal("y", 0, pm.math.exp((pm.Normal("mu", 0, 5) + state) / 2), observed=d["y"])
        elif name == "ordinal mixed":
            ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.arange(4) - 1.5}
            eta = pm.Normal("b", 0, 2.5) * d["x"] + by_level("u", pm.HalfNormal("tau", 2), d["g"])
            pm.OrderedLogistic("y", eta, pm.Normal("cut", 0, 5, shape=4, **ordered), compute_p=False, observed=d["y"])
        else:
            effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=len(d["y"]))
            pm.Normal("y", effects, d["se"], observed=d["y"])
    return model


def nutpie_rate(name, data, low_rank=False, centred=True):
    import nutpie

    logging.getLogger("pymc").setLevel(logging.ERROR)
    model = _pymc_model(name, data, centred)
    compiled = nutpie.compile_pymc_model(model, backend="numba")
    settings = {"chains": 4, "draws": 1000, "cores": 1, "progress_bar": False}
    if low_rank:
        # Python 3.11 gets an older nutpie, with another name for this.
        newer = "adaptation" in inspect.signature(nutpie.sample).parameters
        settings |= {"adaptation": "low_rank"} if newer else {"low_rank_modified_mass_matrix": True}
    return draws_a_second(
        lambda seed: nutpie.sample(compiled, seed=seed + 1, **settings),
        lambda trace: {each.name: trace.posterior[each.name].values for each in model.free_RVs},
    )


def _numpyro_model(name, d):
    import jax.numpy as jnp
    from jax.experimental.ode import odeint
    from jax.lax import scan
    from jax.scipy.special import expit
    from numpyro import distributions as law
    from numpyro import factor, sample

    def line():
        mean = sample("a", law.Uniform(0, 10)) * d["x"] + sample("b", law.Normal(0, 5))
        sample("y", law.Normal(mean, sample("sd", law.Uniform(0, 30))), obs=d["y"])

    def gev():
        scale, shape = sample("scale", law.HalfNormal(100)), sample("shape", law.Normal(0, 0.3))
        stretched = shape * (d["y"] - sample("loc", law.Normal(100, 100))) / scale
        gumbel = jnp.log1p(stretched) / shape
        terms = -(1 + shape) * gumbel - jnp.exp(-gumbel) - jnp.log(scale)
        factor("y", jnp.sum(jnp.where(stretched > -1, terms, -jnp.inf)))

    def logistic():
        design = np.column_stack([np.ones(len(d["y"])), *(x for key, x in d.items() if key != "y")])
        coefficients = sample("coef", law.Normal(0, 2.5).expand(design.shape[1:]))
        sample("y", law.BernoulliLogits(design @ coefficients), obs=d["y"].astype(int))

    def lotka_volterra():
        rates = sample("rates", law.TruncatedNormal(np.tile([1, 0.05], 2), np.tile([0.5, 0.05], 2), low=0))
        first, noise = (sample(key, law.LogNormal(m, 1).expand([2])) for key, m in (("first", np.log(10)), ("sd", -1)))

        def change(state, _, rates):
            return jnp.array([rates[0] - rates[1] * state[1], rates[3] * state[0] - rates[2]]) * state

        states = odeint(change, first, np.append(0, d["t"]), rates, rtol=1e-6, atol=1e-6, mxstep=1000)
        sample("y", law.LogNormal(jnp.log(states[1:]), noise), obs=np.column_stack([d["prey"], d["predators"]]))

    def heavy_tails():
        # In units of its prior, without which the chains start too far away.
        loc, scale = 5e4 + 1e4 * sample("loc", law.Normal()), 1000 * sample("scale", law.HalfNormal())
        sample("y", law.StudentT(sample("df", law.LogNormal(2, 1)), loc, scale), obs=d["y"])

    def dose_response():
        rise = expit(sample("k", law.HalfNormal(5)) * (d["x"] - sample("m", law.Normal(5, 5))))
        mean = sample("a", law.Normal(0, 5)) + sample("b", law.HalfNormal(5)) * rise
        sample("y", law.Normal(mean, sample("sd", law.HalfNormal(1))), obs=d["y"])

    def item_response():
        table = d["y"].astype(int).reshape(d["person"].max() + 1, -1)
        a, b = (
            sample(key, x.expand(table.shape[1:])) for key, x in (("a", law.LogNormal(0, 0.5)), ("b", law.Normal(0, 2)))
        )
        sample("y", law.BernoulliLogits(a * (sample("ability", law.Normal().expand((len(table), 1))) - b)), obs=table)

    def hidden_markov():
        loc = sample("loc", law.ImproperUniform(law.constraints.ordered_vector, (), (3,)))
        factor("prior", law.Normal(0, 5).log_prob(loc).sum())
        matrix = sample("transition", law.Dirichlet(jnp.ones((3, 3))))
        densities = jnp.exp(law.Normal(loc, sample("scale", law.HalfNormal(2).expand([3]))).log_prob(d["y"][:, None]))

        def step(ahead, density):
            total = ahead @ density
            return (ahead * density / total) @ matrix, total

        factor("y", jnp.log(scan(step, jnp.ones(3) / 3, densities)[1]).sum())

    others = {"heavy tails": heavy_tails, "dose-response": dose_response, "wide logistic": logistic}
    others["hidden Markov"] = hidden_markov
    return {"B2": line, "B3": gev, "B5": logistic, "B7": lotka_volterra, "W16": item_response, **others}[name]


def numpyro_rate(name, data, dense=False, warmup=1000):
    import jax
    import numpyro
    from numpyro import infer

    numpyro.enable_x64()
    start = infer.init_to_median if name == "B7" else infer.init_to_uniform
    kernel = infer.NUTS(_numpyro_model(name, data), dense_mass=dense, init_strategy=start)

    def chain(key):
        runner = infer.MCMC(kernel, num_warmup=warmup, num_samples=1000, progress_bar=False)
        runner.run(key)
        return runner.get_samples()

    # Under jit a repeat neither traces nor compiles, which a plain MCMC.run does every time.
    chains = jax.jit(lambda key: jax.lax.map(chain, jax.random.split(key, 4)))
    return draws_a_second(lambda seed: jax.block_until_ready(chains(jax.random.PRNGKey(seed))), dict)


def emcee_rate(log_density, start):
    """32 walkers from near the start: 1,000 steps dropped and 4,000 kept."""
    import emcee

    def sample(seed):
        sampler = emcee.EnsembleSampler(32, len(start), log_density)
        sampler.random_state = np.random.RandomState(seed).get_state()
        sampler.run_mcmc(np.random.default_rng(seed).normal(start, 0.01, (32, len(start))), 5000)
        return sampler.get_chain(discard=1000)

    return draws_a_second(sample, lambda chain: {"x": chain.swapaxes(0, 1)})
