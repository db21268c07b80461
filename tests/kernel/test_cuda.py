"""The GPU back end. A test that takes `device` runs on its source built for the host, and on a GPU if there is one."""

import shutil
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from algebra.graphs import (
    COEFFICIENTS,
    INDEX,
    MATRIX,
    ROWS,
    UNKNOWNS,
    WEIGHT,
    X,
    Y,
    differences,
    make_graph,
    make_values,
)
from families.cases import CASES, free
from kernel import fake_cupy
from scipy import stats

import thetahat as th
from thetahat.algebra import expr as e
from thetahat.algebra import functions as f
from thetahat.algebra import special
from thetahat.algebra.axes import gather, largest, length, matvec, smallest, sum_over, sum_terms
from thetahat.families import FAMILIES, numeric
from thetahat.kernel.choice import make_native
from thetahat.kernel.cuda import kernel as launching
from thetahat.kernel.cuda.device import find_cupy
from thetahat.kernel.cuda.kernel import CudaKernel, program_of
from thetahat.kernel.numpy_kernel import NumpyKernel

A, U, B, C = UNKNOWNS
PREDICTOR = matvec(e.exp(C) * B, MATRIX) + A
# A sum that feeds the rows again, an extreme, weights, and coefficients that pass through a function and have a prior.
RESIDUAL = X - PREDICTOR - sum_over(ROWS, f.tanh(PREDICTOR * Y)) / length(ROWS)
MIXED = (
    sum_terms(ROWS, -e.log1p(RESIDUAL**2), WEIGHT)
    + sum_over(COEFFICIENTS, f.cos(C * A))
    + e.where(smallest(Y * PREDICTOR) < -1, A, B)
    + e.where(largest(C) > 0.5, 1, 0)
)


@pytest.fixture
def host(monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    for record in fake_cupy.uploads, fake_cupy.allocations, fake_cupy.launches:
        record.clear()
    return fake_cupy


@pytest.fixture
def gpu():
    try:
        return find_cupy()
    except th.ModelError:
        pytest.skip("there is no GPU")


@pytest.fixture(params=["host", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


def check(scalar, unknowns, values, points, tolerance=1e-10):
    kernel, plain = (kind(scalar, unknowns, values) for kind in (CudaKernel, NumpyKernel))
    (value, slopes), expected = kernel.value_and_gradient(points), plain.value_and_gradient(points)
    assert np.isfinite(expected[0]).all()
    np.testing.assert_allclose([value, kernel.value(points)], [expected[0]] * 2, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(slopes, expected[1], rtol=10 * tolerance, atol=10 * tolerance)


def mixed(series, points, rows):
    random = np.random.default_rng(0)
    return make_values(random, series, rows), random.normal(size=(series, points, 5))


@cache
def every_density():
    """The sum of every family's log-likelihood, each with data and parameters of its own."""
    random, values, total, centre = np.random.default_rng(0), {length(ROWS): np.array(37.0)}, e.ZERO, {}
    for name, (truth, *_) in CASES.items():
        (law, known), x = free(FAMILIES[name], truth), e.data(name, ROWS)
        own = {unknown: e.symbol(f"{name} {unknown}") for unknown in known}
        values[x] = numeric.quantile(law, random.uniform(0.05, 0.9, (1, 1, 37)), known)
        total += e.substitute([sum_terms(ROWS, law.log_density(x))], own)[0]
        centre |= {own[unknown]: value.item() for unknown, value in known.items()}
    return total, tuple(centre), values, list(centre.values()) * random.uniform(0.999, 1.001, (1, 3, len(centre)))


def sources():
    scalar, unknowns, _, _ = every_density()
    programs = program_of(scalar, unknowns, (1,) * len(unknowns)), program_of(MIXED, (A, B, C), (1, 1, 3))
    return [program.printed[True].source for program in programs]


def test_nvcc_compiles_every_density(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    for source in sources():
        (tmp_path / "module.cu").write_text(source)
        subprocess.run(["nvcc", "-arch=sm_90", "-cubin", "-Xptxas=-O0", "module.cu"], cwd=tmp_path, check=True)


def test_nvrtc_compiles_every_density():
    """This is the compiler that CuPy calls. Unlike nvcc, it brings no headers."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        pytest.skip("there is no NVRTC library")
    for source in sources():
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"module.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"--ptxas-options=-O0"])
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


def test_every_density(device):
    check(*every_density())


@pytest.mark.parametrize(
    ("series", "points", "rows"), [(1, 1, 1), (70, 3, 37), (2, 3, 64), (2, 3, 65), (2, 2, 4096), (2, 2, 4097)]
)
def test_every_shape_of_job(device, series, points, rows):
    check(MIXED, (A, B, C), *mixed(series, points, rows))


def test_random_graphs(device):
    checked = 0
    for seed in range(100, 130):
        scalar, values, points, expected = make_graph(seed, series=3, points=2, rows=70)
        try:
            kernel = CudaKernel(scalar, UNKNOWNS, values)
        except th.ModelError as error:
            assert "group effects" in str(error)
            continue
        value, slopes = kernel.value_and_gradient(points)
        np.testing.assert_allclose(value, expected, rtol=1e-10, atol=1e-10)
        plain = differences(NumpyKernel(scalar, UNKNOWNS, values).value, points)
        np.testing.assert_allclose(slopes, plain, rtol=1e-6, atol=1e-7 * (1 + np.abs(expected).max()))
        checked += 1
    assert checked >= 8


@pytest.mark.parametrize("function", [special.lgamma, special.log_ndtr, special.log_i0e, special.erf, f.tan])
def test_special_functions_far_and_wide(device, function):
    """The slopes bring in the digamma function, erfcx and the other Bessel function."""
    sizes = np.concatenate([np.geomspace(1e-12, 1e12, 300), np.linspace(0.013, 40, 300)])
    points = np.concatenate([sizes, -sizes[sizes < 1e3]]).reshape(1, -1, 1)
    found, expected = (kind(function(A), (A,), {}).value_and_gradient(points) for kind in (CudaKernel, NumpyKernel))
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-13, atol=1e-14)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-11, atol=1e-14)


def test_outside_the_support_is_minus_infinity(device):
    x = np.linspace(1, 3, 200).reshape(1, 1, -1)
    scalar = sum_over(ROWS, e.exp(A * X)) + f.guard(smallest(e.log(X - A)) > -1) + e.maximum(e.sqrt(A + 1), 0)
    value = CudaKernel(scalar, (A,), {X: x}).value(np.reshape([0.6, 0.7, 1.01, -2, np.nan], (1, -1, 1)))
    assert np.isneginf(value).tolist() == [[False, True, True, True, True]]
    assert np.isfinite(value[0, 0])


@pytest.mark.parametrize(("free", "processes"), [(0, 1), (5 * 2**30, 2), (78 * 2**30, 39)])
def test_processes_share_the_gpu_as_far_as_its_memory_allows(host, monkeypatch, free, processes):
    monkeypatch.setattr(host.cuda.runtime, "memGetInfo", lambda: (free, 80 * 2**30))
    fits = th.fit(np.random.default_rng(0).gumbel(size=(4, 30)), "gumbel", axis=1, device="gpu", threads=64)
    assert fits.batch.parts.threads == processes


def test_a_series_gets_the_same_bits_in_any_batch(device):
    values, points = mixed(6, 2, 5000)
    kernel = CudaKernel(MIXED, (A, B, C), values)
    value, slopes = kernel.value_and_gradient(points)
    chosen = kernel.select(np.array([5, 0, 3])).select(np.array([2, 0, 0])).value_and_gradient(points[[3, 5, 5], 1:])
    np.testing.assert_array_equal(chosen[0], value[[3, 5, 5], 1:])
    np.testing.assert_array_equal(chosen[1], slopes[[3, 5, 5], 1:])


def test_one_series_serves_any_number(device):
    values, points = mixed(1, 4, 37)
    kernel = CudaKernel(MIXED, (A, B, C), values)
    np.testing.assert_array_equal(kernel.select(np.arange(4)).value(points.swapaxes(0, 1)), kernel.value(points).T)
    assert [kernel.value(np.ones((*batch, 5))).shape for batch in [(0, 2), (2, 0)]] == [(0, 2), (2, 0)]


def test_data_go_up_once(host):
    values, points = mixed(6, 1, 1000)
    kernel = CudaKernel(MIXED, (A, B, C), values)
    host.uploads.clear()
    kernel.value(points)
    kernel.select(np.array([4, 1])).value_and_gradient(points[:2])
    assert sum(host.uploads) == 8 * (6 + 2) * (5 + 1)


@pytest.mark.parametrize(("series", "points", "rows"), [(50, 21, 37), (2, 2, 20_000)])
def test_launches_and_scratch_are_bounded(host, monkeypatch, series, points, rows):
    monkeypatch.setattr(launching, "_THREADS_A_LAUNCH", 256)
    monkeypatch.setattr(launching, "_DOUBLES_AT_ONCE", 4000)
    check(MIXED, (A, B, C), *mixed(series, points, rows))
    assert max(threads for _, threads in host.launches) == 256
    assert max(host.allocations) <= 8 * 4000


def test_wrong_shapes_never_reach_the_device(host):
    values, points = mixed(3, 2, 37)
    with pytest.raises(ValueError, match="points have shape"):
        CudaKernel(MIXED, (A, B, C), values).value(points[:2])
    with pytest.raises(ValueError, match="broadcast"):
        CudaKernel(MIXED, (A, B, C), {**values, MATRIX: values[MATRIX][:, :2]})
    assert not host.launches


def test_the_source_has_none_of_the_users_text():
    scalar = sum_over(ROWS, e.exp(e.symbol("my rate") * e.data("my column", ROWS)))
    assert "my " not in program_of(scalar, (e.symbol("my rate"),), (1,)).printed[True].source


def test_nuts_stays_on_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert make_native(sum_over(ROWS, e.exp(A * X)), (A,), {X: np.ones((1, 1, 5))}, "gpu").work_size


FLOWS = stats.genextreme.rvs(-0.1, 10, 2, size=(4, 80), random_state=0)
_RANDOM = np.random.default_rng(0)
TABLE = {"flow": FLOWS.ravel(), "site": np.repeat(list("abcd"), 80), "x": _RANDOM.normal(size=320)}
TABLE |= {"count": _RANDOM.poisson(np.exp(1 + 0.3 * TABLE["x"])), "event": _RANDOM.integers(2, size=320)}


def fit_on(device, *arguments, **options):
    launches = getattr(device, "launches", None)
    before = len(launches or ())
    found = th.fit(*arguments, device="gpu", seed=1, **options)
    assert launches is None or len(launches) > before
    return found


def test_mle_is_scipys(device):
    fit, (shape, loc, scale) = fit_on(device, FLOWS[0], "gev"), stats.genextreme.fit(FLOWS[0], -0.1, loc=10, scale=2)
    assert fit.params == pytest.approx({"loc": loc, "scale": scale, "shape": -shape}, abs=1e-3)
    assert fit.return_level(100).upper == pytest.approx(th.fit(FLOWS[0], "gev").return_level(100).upper, rel=1e-5)


@pytest.mark.parametrize(("model", "options"), [("flow ~ gev", {}), ("count ~ x", {"family": "poisson"})])
def test_posterior_is_the_cpus(device, model, options):
    fit, plain = fit_on(device, TABLE, model, method="mcmc", **options), th.fit(TABLE, model, method="mcmc", **options)
    for name, mean in plain.params.items():
        # Five standard errors of a difference, at the 400 effective draws that a verified fit has at least.
        assert fit.params[name] == pytest.approx(mean, abs=5 * plain.se[name] * np.sqrt(2 / 400))


@pytest.mark.parametrize(("method", "tolerance"), [("mle", 1e-5), ("mcmc", 0.1)])
@pytest.mark.parametrize(
    ("data", "model", "batch"), [(FLOWS, "gev", {"axis": 1}), (TABLE, "flow ~ gev", {"by": "site"})]
)
def test_batches_are_the_cpus(device, data, model, batch, method, tolerance):
    table = fit_on(device, data, model, method=method, **batch).table
    plain, names = th.fit(data, model, method=method, seed=1, **batch).table, ["loc", "scale", "shape"]
    assert (table["status"] == "ok").all()
    np.testing.assert_allclose(table[names], plain[names], atol=tolerance)


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("count ~ x + (1 | site)", {"family": "poisson", "method": "mle"}, "group effects"),
        ("count ~ x + (1 | event)", {"family": "poisson", "method": "mle", "by": "site"}, "group effects"),
        ("flow ~ normal(u, sd); d(u)/d(count) = -k*u; initial(u) = u0", {}, "differential equation"),
        ("survival(flow, event) ~ gamma", {}, "gamma_log_odds"),
        ("survival(flow, event) ~ gamma", {"by": "site"}, "gamma_log_odds"),
    ],
)
def test_a_model_that_cannot_be_printed_is_refused(host, model, options, reason):
    with pytest.raises(th.ModelError, match=f'{reason}.*use device="cpu"'):
        th.fit(TABLE, model, device="gpu", **options)


@pytest.mark.parametrize(
    ("scalar", "reason"),
    [
        (sum_over(ROWS, e.exp(gather(U, INDEX))), "looked up by level"),
        (sum_over(ROWS, e.exp(PREDICTOR)), "106 coefficients"),
        (special.ndtri(A), "ndtri has no derivative"),
    ],
)
def test_reasons_for_refusing_an_expression(scalar, reason):
    with pytest.raises(th.ModelError, match=reason):
        program_of(scalar, UNKNOWNS, (1, 5, 1, 101))


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("count", "reason"), [(None, "needs CuPy"), (lambda: 0, "no device"), (no_driver, "InsufficientDriver")]
)
def test_no_gpu_is_a_clear_error(monkeypatch, count, reason):
    cupy = count and SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    calls = [
        lambda: th.fit(FLOWS[0], "gev", device="gpu", method="lmoments"),
        lambda: th.fit(FLOWS, "gev", device="gpu", axis=1),
        lambda: th.compare(FLOWS[0], "gev", device="gpu"),
        lambda: th.rank(FLOWS[0], device="gpu"),
    ]
    for call in calls:
        with pytest.raises(th.ModelError, match=rf'{reason}.*pip install "\.\[gpu\]"'):
            call()


@pytest.mark.parametrize(("series", "points", "rows"), [(3000, 400, 20), (1, 2, 3_000_000)])
def test_large_jobs_on_a_real_gpu(gpu, series, points, rows):
    values, at = mixed(series, points, rows)
    check(MIXED, (A, B, C), values, at, tolerance=1e-8)
    kernel = CudaKernel(MIXED, (A, B, C), values)
    np.testing.assert_array_equal(kernel.value(at), kernel.value(at))
