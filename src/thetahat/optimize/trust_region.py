"""One step of a trust-region Newton method (Moré and Sorensen 1983), printed with a problem in each vector lane.

Given a Gauss-Newton matrix for the Hessian, this is Levenberg-Marquardt. Each Hessian is measured along the axes of the
last, one standard error long, so that nothing depends on the units, the origin or the size of an estimate. Negative
curvature counts by its size (Nocedal and Wright 2006, section 3.4). No lane's result depends on another's.
"""

from __future__ import annotations

import math

from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Cells, each, summed
from thetahat.kernel.compiled.code import Value, Variable, greater, lesser
from thetahat.optimize.state import COUNTERS, Fields

# The predicted rise at which to stop. That step is still taken, which leaves an error near 1e-8 standard errors.
TOLERANCE = 1e-8
# A predicted rise below the first may be lost in the rounding of the value, and one below the second is as good as
# none, at a hundredth of a standard error.
_FAINT, _NEARLY = 1e-6, 1e-4
# On a log or logit scale: the longest step, and the longest axis, so that a plateau cannot swallow the search.
_LONGEST_STEP, _LONGEST_AXIS = 2.0, 10.0
# A geometric coordinate has ten times the room: the factor before exp(k·year) is in doubt by many powers of ten.
_GEOMETRIC = 0.1
_SMALL_GAIN = 2e-3  # Steps that gain less, a twentieth of a standard error, count as drift.
_LAP = 4  # The steps over which the pace of a start is judged.
# What a step with an updated Hessian counts for, and the factor by which its curvature may exceed what was expected.
_CARRIED_STEP, _SURPRISE = 0.4, 10
_MOST_RETREATS = 8  # Each shortens the axes up to a hundredfold, so eight use up the digits of a double.
_SWEEPS, _DIAGONAL = 12, 1e-7  # Jacobi's method squares its error in each sweep; it stops at this correlation.


def begin(state: Fields, iterations: Value) -> None:
    """Ask for the first measurement. The point, the axes and their lengths are in place."""
    for name in (*COUNTERS, "expected", "stride", "least", "greatest", "skew"):
        state[name] = 0
    # A caller that allows few steps has started near the end.
    state["close"] = (iterations < 10).select(1, 0)
    state["value"], state["threshold"], state["predicted"], state["radius"] = -math.inf, -math.inf, math.inf, 1
    state["mark"] = -math.inf
    for j in each(state.d):
        x = state["trial"][j] = state["anchor"][j] = state["point"][j]
        for k in each(state.m):
            state["directions"][j, k] = state["axes"][j, k] / (state["lengths"][k] * _stretch(state, j, x))
    for k in each(state.m):
        state["gradient"][k], state["curvature"][k] = 0, 1


def _stretch(state: Fields, j: Value, x: Value) -> Value:
    return (state["geometric"][j] > 0).select(x, 1)


def moved(state: Fields, j: Value, x: Value, step: Value) -> Value:
    """Return a coordinate after a step, which is in its logarithm if it is geometric."""
    return maths.unless(state["geometric"][j] > 0, x + step, lambda: x * maths.exp(step))


def _in_logs(state: Fields, bounded: Cells, j: Value) -> Value:
    """Return the weight with which a coordinate counts against the longest step and axis."""
    return greater(state["geometric"][j] * _GEOMETRIC, bounded[j])


def _rotate(state: Fields, p: Value, q: Value, wanted: Value) -> None:
    """Turn two directions so that the Hessian between them vanishes."""
    hessian, weights = state["hessian"], state["lengths"]
    between, first, second = hessian[p, q], hessian[p, p], hessian[q, q]
    half = (second - first) * 0.5
    cotangent = half / between
    tangent = 1 / (abs(cotangent) + (cotangent * cotangent + 1).sqrt())
    tangent = wanted.select((cotangent < 0).select(-tangent, tangent), 0)
    cosine = 1 / (tangent * tangent + 1).sqrt()
    sine = tangent * cosine

    def turn(vector: Cells) -> tuple[Value, Value]:
        a, b = vector[p], vector[q]
        vector[p], vector[q] = turned = wanted.select(cosine * a - sine * b, a), wanted.select(sine * a + cosine * b, b)
        return turned

    for k in each(state.m):
        hessian[p, k], hessian[q, k] = turn(hessian[k])
    hessian[p, p], hessian[q, q] = first - tangent * between, second + tangent * between
    hessian[p, q] = hessian[q, p] = wanted.select(0, between)
    for j in each(state.d):
        turn(state["directions"][j])
    turn(state["gradient"])
    a, b, share = weights[p], weights[q], sine * sine
    weights[p], weights[q] = a * (1 - share) + b * share, b * (1 - share) + a * share


def _diagonalise(state: Fields, fresh: Value) -> None:
    """Rotate to the Hessian's eigenvectors by Jacobi's method, which keeps the digits of the smallest eigenvalues."""
    code, hessian = state.code, state["hessian"]
    turning, sweeps = Variable(fresh.select(1, 0)), Variable(code.literal(0))
    with code.while_any(lambda: (turning.get() > 0) & (sweeps.get() < _SWEEPS)):
        turning.set(state.constant(0))
        sweeps.add(1)
        for p in each(state.m):
            for q in each(state.m, start=p + 1):
                sizes = [greater(abs(hessian[k, k]), 1e-12 * state["lengths"][k]).sqrt() for k in (p, q)]
                wanted = fresh & (abs(hessian[p, q]) > _DIAGONAL * sizes[0] * sizes[1])
                with code.when(wanted.any()):
                    _rotate(state, p, q, wanted)
                    turning.add(wanted.select(1, 0))


def _remodel(state: Fields, fresh: Value, bounded: Cells) -> None:
    """Make the quadratic model from a measurement. Meanwhile `lengths` holds the curvatures that were expected."""
    hessian, lengths, gradient, inverse = state["hessian"], state["lengths"], state["gradient"], state["step"]
    for k in each(state.m):
        scale = inverse[k] = 1 / lengths[k]
        lengths[k] = fresh.select(scale * scale, lengths[k])
        gradient[k] = fresh.select(state["slope"][k] * scale, gradient[k])
        for i in each(k + 1):
            hessian[i, k] = hessian[k, i] = (hessian[i, k] + hessian[k, i]) * (0.5 * scale) * inverse[i]
    _diagonalise(state, fresh)
    predicted, least, greatest = (Variable(state.constant(x)) for x in (0, math.inf, -math.inf))
    for k in each(state.m):
        expected, size, slope = lengths[k], abs(hessian[k, k]), gradient[k]
        relative = hessian[k, k] / expected
        least.set(lesser(least.get(), relative))
        greatest.set(greater(greatest.get(), relative))
        # A saddle has no slope to leave it by.
        push = greater(abs(slope), 0.1 * size.sqrt())
        slope = gradient[k] = (fresh & (relative < -1e-3)).select((slope < 0).select(-push, push), slope)
        curvature = state["curvature"][k] = fresh.select(greater(size, 1e-12 * expected), state["curvature"][k])
        predicted.add(slope * (slope / curvature))
        inverse_length = Variable(greater(size, 1e-4 * expected).sqrt())
        for j in each(state.d):
            capped = abs(state["directions"][j, k]) * _in_logs(state, bounded, j) * (1 / _LONGEST_AXIS)
            inverse_length.set(greater(inverse_length.get(), capped))
        lengths[k] = fresh.select(1 / inverse_length.get(), lengths[k])
    state.update(fresh, predicted=predicted.get(), least=least.get(), greatest=greatest.get(), skew=state["asymmetry"])


def _carry(state: Fields, chosen: Value) -> None:
    """Update the last Hessian by the change of the slopes: BFGS with Powell's damping (Nocedal and Wright, 18.3)."""
    lengths, step, hessian = state["lengths"], state["step"], state["hessian"]
    expected, fall = state["scratch"], state["more scratch"]
    for k in each(state.m):
        expected[k] = state["curvature"][k] * lengths[k] * step[k]
        fall[k] = state["gradient"][k] * lengths[k] - state["slope"][k]
        step[k] = step[k] / lengths[k]
    before, now = _dot(state, expected, step), _dot(state, fall, step)
    share = (now < 0.2 * before).select(0.8 * before / (before - now), 1)
    for k in each(state.m):
        fall[k] = share * fall[k] + (1 - share) * expected[k]
    added, removed = 1 / (share * now + (1 - share) * before), 1 / before
    for k in each(state.m):
        for i in each(state.m):
            change = fall[i] * fall[k] * added - expected[i] * expected[k] * removed
            hessian[i, k] = chosen.select(change, hessian[i, k])
        hessian[k, k] = hessian[k, k] + chosen.select(state["curvature"][k] * lengths[k] * lengths[k], 0)
    # A curvature so far from what was expected calls for a measurement.
    state.update(chosen & ((share < 1) | (now > _SURPRISE * before)), carried=math.inf)


def _damped_step(state: Fields, radius: Value) -> None:
    """Find the best step within the radius, by Hebden's iteration on the damping, which converges from below."""
    gradient, curvature, step = state["gradient"], state["curvature"], state["step"]
    damping = Variable(state.constant(0))
    for k in each(state.m):
        damping.set(greater(abs(gradient[k]) / radius - curvature[k], damping.get()))
    too_long, turns = Variable(state.constant(1)), Variable(state.code.literal(0))
    with state.code.while_any(lambda: (too_long.get() > 0) & (turns.get() < 8)):
        square, rate = Variable(state.constant(0)), Variable(state.constant(0))
        for k in each(state.m):
            inverse = 1 / (curvature[k] + damping.get())
            along = step[k] = gradient[k] * inverse
            square.add(along * along)
            rate.add(along * along * inverse)
        stride = state["stride"] = square.get().sqrt()
        too_long.set((stride > 1.1 * radius).select(1, 0))
        damping.add((stride > 1.1 * radius).select((stride / radius - 1) * square.get() / rate.get(), 0))
        turns.add(1)


def _dot(state: Fields, a: Cells, b: Cells) -> Value:
    return summed(state.m, lambda k: a[k] * b[k], state.lanes)


def _propose(state: Fields, radius: Value, moving: Value, bounded: Cells) -> None:
    """Set the next trial and its axes. A lane that is not `moving` is measured again where it stands."""
    _damped_step(state, radius)
    step, directions, move = state["step"], state["directions"], state["scratch"]
    excess = Variable(state.constant(1))
    for j in each(state.d):
        move[j] = _dot(state, directions[j], step)
        excess.set(greater(abs(move[j]) * _in_logs(state, bounded, j) * (1 / _LONGEST_STEP), excess.get()))
    share = 1 / excess.get()
    rise = summed(
        state.m, lambda k: step[k] * (state["gradient"][k] - 0.5 * share * state["curvature"][k] * step[k]), state.lanes
    )
    state["expected"], state["stride"] = moving.select(share * rise, 0), share * state["stride"]
    state.update(moving & (share < 1) & (state["active"] > 0), radius=state["stride"])
    faint = (moving ^ 1) | (state["predicted"] < _FAINT)
    state["threshold"] = state["value"] + faint.select(-_FAINT, 1e-4 * state["expected"])
    for j in each(state.d):
        x = state["trial"][j] = moved(state, j, state["point"][j], moving.select(share * move[j], 0))
        for k in each(state.m):
            state["axes"][j, k] = directions[j, k] * state["lengths"][k] * _stretch(state, j, x)
    for k in each(state.m):
        step[k] = share * step[k]


def _is_hopeless(state: Fields, accepted: Value, iterations: Value) -> Value:
    """Whether, at the pace of the last few steps, those that are left cannot reach the goal.

    One whose Hessian has settled is let finish, since a search counts its lower optima too.
    """
    lap, gain = state["count"] - state["marked"], state["value"] - state["mark"]
    state.update(is_due := accepted & (lap >= _LAP), mark=state["value"], marked=state["count"])
    is_slow = gain * (iterations - state["count"]) < (state["goal"] - state["value"]) * lap
    return is_due & is_slow & ((state["least"] < 0.6) | (state["greatest"] > 1.7))


def advance(state: Fields, bounded: Cells, iterations: Value, tolerance: Value, updates: Value) -> None:
    """Take in a measurement, and ask for the next. A lane that ends leaves its result in `trial` and `axes`.

    The cut-offs on the relative curvatures, and the changes of the radius, are the usual judgements.
    """
    active, measured, before = state["active"] > 0, state["measured"], state["predicted"]
    accepted = active & (measured > state["threshold"]) & (measured < math.inf)
    with state.code.when((is_carried := accepted & (state["carried"] > 0)).any()):
        _carry(state, is_carried)
    answers = summed(state.m * (state.m + 1), state.flat("slope").__getitem__, state.lanes)
    fresh = accepted & (abs(answers) < math.inf)
    rejected, blind = active & (accepted ^ 1), accepted & (fresh ^ 1)

    gain, stride, radius = measured - state["value"], state["stride"], state["radius"]
    poor = gain < 0.25 * state["expected"]
    wider = ((gain > 0.75 * state["expected"]) | (before < _FAINT)).select(greater(radius, 2.5 * stride), radius)
    judged = accepted.select((poor & (before >= _FAINT)).select(0.5 * stride, wider), 0.25 * stride)
    state.update(active & (state["expected"] > 0), radius=judged)
    for j in each(state.d):
        state["anchor"][j] = (accepted & (gain > _SMALL_GAIN)).select(state["trial"][j], state["anchor"][j])
        state["point"][j] = accepted.select(state["trial"][j], state["point"][j])
    state.update(accepted, value=measured, count=state["count"] + is_carried.select(_CARRIED_STEP, 1))
    # A probe fell outside the support: draw the axes in, and measure again.
    for k in each(state.m):
        state["lengths"][k] = state["lengths"][k] * blind.select(0.01, 1)
    state.update(blind, least=0, predicted=math.inf)
    outside = blind | ((measured > -math.inf) ^ 1)
    state.update(active, blocked=0.8 * state["blocked"] + outside.select(0.2, 0))
    with state.code.when(fresh.any()):
        _remodel(state, fresh, bounded)

    predicted, verified = state["predicted"], state["skew"] < math.inf
    in_scale = (state["least"] > 1e-3) & (state["greatest"] < 1e3)
    # Beside a curved ridge with a level crest, the curvature is spurious: it fades as the crest is neared.
    firm = in_scale & (state["least"] > 0.1)
    small = predicted < firm.select(tolerance, lesser(tolerance, TOLERANCE))
    idle = fresh & (gain < _FAINT) & (predicted > 0.9 * before) & (poor | (before < _FAINT))
    state.update(fresh, quiet=small.select(state["quiet"] + 1, 0), idle=idle.select(state["idle"] + 1, 0))
    # With no gain along a well-measured step, rounding or a non-smooth point has ended the ascent.
    stuck = (rejected & ((state["expected"] > TOLERANCE) ^ 1)) | (state["idle"] > 3)
    nearly = stuck & in_scale & (predicted < _NEARLY)
    done = (small & verified & (firm | (state["quiet"] > 2))) | (stuck & in_scale & (verified | (nearly ^ 1)))
    state.update(blind | stuck, retreats=state["retreats"] + 1, idle=0, radius=greater(state["radius"], 0.1))
    lost = (state["retreats"] > _MOST_RETREATS) | (state["value"] <= -math.inf)
    is_cut_short = (state["count"] >= iterations) | _is_hopeless(state, accepted, iterations)
    done = active & (done | lost | is_cut_short)
    settled = small | nearly
    regular = done & settled & firm & (state["skew"] < 0.25 * (state["least"] * state["greatest"]).sqrt())
    state.update(done, active=0, settled=settled.select(1, 0), regular=regular.select(1, 0))
    state.update(done, stalled=(settled | (is_cut_short ^ 1)).select(1, 0))
    state.update(regular, value=state["value"] + 0.5 * predicted, radius=math.inf)
    state["close"] = ((predicted < greater(3 * tolerance.sqrt(), _NEARLY)) | (iterations < 10)).select(1, 0)
    going = (state["active"] > 0) & ((blind | stuck) ^ 1)
    may_carry = going & fresh & (poor ^ 1) & (state["close"] <= 0) & (state["carried"] < updates)
    state["carried"] = may_carry.select(state["carried"] + 1, 0)
    _propose(state, state["radius"], going | ((state["active"] <= 0) & (state["regular"] > 0)), bounded)
