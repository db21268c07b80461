"""Compute one quantity's R-hat, effective sizes and Monte Carlo errors, as a compiled procedure."""

from __future__ import annotations

import math
from dataclasses import replace

from thetahat.kernel.compiled import maths
from thetahat.kernel.compiled.cells import Cells, Lanes, each, summed, total, vectors
from thetahat.kernel.compiled.code import INTEGER, REAL, Value, Variable
from thetahat.kernel.compiled.procedure import Procedure

# Geyer's sum usually ends within a few lags. An FFT costs about as much as this many of them, taken one by one.
_DIRECT_LAGS = 256
# The sequences that are made from a quantity's draws. The last needs no effective size.
_BULK, _BELOW, _ABOVE, _STANDARD, _SQUARED, FOLDED = range(6)


@Procedure
def check_convergence(
    draws: Cells,
    draws_order: Cells,
    halves: Cells,
    order: Cells,
    tail_places: Cells,
    scores: Cells,
    sequences: Cells,
    reals: Cells,
    integers: Cells,
    small: Cells,
    products: Cells,
    times: Cells,
    figures: Cells,
) -> None:
    """Fill `figures` with the fields of a `Diagnosis`. `halves` are the `draws` of the split chains.

    `sequences`, `reals`, `integers` and `small` are work space. An infinite element of `times` asks for another call,
    with the exact `order` and all the lagged `products` of the sequences.
    """
    code, (size,), (count,) = draws.start.code, halves.shape, draws.shape
    mean, sd, variance_of_squares = _moments(draws)
    _rank_normalise(halves, order, scores, sequences[_BULK], sequences[FOLDED], reals, integers)
    cuts = [_quantile(draws, draws_order, tail_places[tail]) for tail in range(2)]
    unit = (sd > 0).select(1 / sd, 1)
    # Chains lie end to end, so an index along the first reaches them all.
    for lanes in vectors(size):
        for side, cut in zip((_BELOW, _ABOVE), cuts, strict=True):
            sequences[side, 0, lanes] = (halves[lanes] <= cut).select(1, 0)
        sequences[_STANDARD, 0, lanes] = standard = ((halves[lanes] - draws[0]) - mean) * unit
        sequences[_SQUARED, 0, lanes] = standard * standard
    rhats = small[1]
    for row in each(sequences.shape[0]):
        within, pooled = _centre(sequences[row], small[0])
        rhats[row] = (pooled / within).sqrt()
        with code.when(row < FOLDED):
            times[row] = pooled.equals(0).select(
                1, _autocorrelation_time(sequences[row], within, pooled, products[row])
            )
    ess = [size.real() / times[row] for row in range(FOLDED)]
    disorder = total(size - 1, lambda at: (reals[0, at] <= reals[0, at + 1]).select(0, 1))
    with code.when(disorder.differs(0) | sd.differs(sd)):
        times[_BULK] = math.inf
    rhat = code.intrinsic("maxnum", rhats[_BULK], rhats[FOLDED])
    highest = draws[draws_order[count - 1]]
    convergence = rhat, ess[_BULK], (ess[_BELOW] < ess[_ABOVE]).select(ess[_BELOW], ess[_ABOVE])
    errors = (
        sd / ess[_STANDARD].sqrt(),
        sd * (variance_of_squares / (4 * (1 - 1 / count.real()) * ess[_SQUARED])).sqrt(),
    )
    for i, figure in enumerate((draws[0] + mean, sd, *convergence, *errors)):
        figures[i] = highest.equals(highest).select(figure, math.nan)


def _moments(draws: Cells) -> tuple[Value, Value, Value]:
    """Return the mean less the first draw, the sd, and the variance of the squares in units of the sd.

    Measured from the first draw, a constant is exactly zero and a large offset costs no digits.
    """
    (size,), first = draws.shape, draws[0]
    mean = total(size, lambda at: draws[at] - first) / size.real()
    sd = (total(size, lambda at: _square(draws[at] - first - mean)) / (size - 1).real()).sqrt()
    unit = (sd > 0).select(1 / sd, 1)
    excess = total(size, lambda at: _square(_square((draws[at] - first - mean) * unit))) / size.real()
    excess -= _square(1 - 1 / size.real())
    return mean, sd, (excess < 0).select(0, excess)


def _square(x: Value) -> Value:
    return x * x


def _quantile(draws: Cells, order: Cells, place: Cells) -> Value:
    index, share = place[0].convert("fptosi", INTEGER), place[1]
    return (1 - share) * draws[order[index - 1]] + share * draws[order[index]]


def _rank_normalise(
    draws: Cells, order: Cells, scores: Cells, bulk: Cells, folded: Cells, reals: Cells, integers: Cells
) -> None:
    """Fill `bulk` with the normal scores of the draws, and `folded` with those of their distances from the median."""
    (size,), ascending, distances, places = draws.shape, reals[0], reals[1], integers[0]
    for i in each(size):
        ascending[i] = draws[order[i]]
    _score(ascending, order, scores, integers[1], bulk[0])
    median = (ascending[(size >> 1) - 1] + ascending[size >> 1]) / 2
    # The farthest draw that is left lies at one end or the other. Each choice waits for the last, so the distances are
    # compared by their bits, which have the same order, without a branch.
    bits = integers[1]
    for lanes in vectors(size):
        replace(bits, kind=REAL)[lanes] = abs(ascending[lanes] - median)
    low = Variable(size.code.literal(0, INTEGER))
    for step in each(size):
        left, high = size - 1 - step, low.get() + (size - 1 - step)
        from_below = (bits[high] - bits[low.get()]).shifted_down(63)
        chosen = high - left * from_below
        distances[left], places[left] = bits[chosen].reinterpret(), order[chosen]
        low.add(from_below)
    _score(distances, places, scores, integers[1], folded[0])


def _score(ascending: Cells, places: Cells, scores: Cells, firsts: Cells, into: Cells) -> None:
    """Write each rank's score. Ties share their mean rank, found without branches, which would be mispredicted."""
    (size,), code = ascending.shape, ascending.start.code
    edge = Variable(code.literal(0, INTEGER))

    def moved_to(i: Value, neighbour: Value) -> Value:
        edge.add((i - edge.get()) & ascending[i].differs(ascending[neighbour]).convert("sext", INTEGER))
        return edge.get()

    firsts[0] = 0
    for i in each(size, start=1):
        firsts[i] = moved_to(i, i - 1)
    edge.set(size - 1)
    into[places[size - 1]] = scores[firsts[size - 1] + size - 1]
    for step in each(size, start=1):
        i = size - 1 - step
        into[places[i]] = scores[firsts[i] + moved_to(i, i + 1)]


def _centre(sequence: Cells, means: Cells) -> tuple[Value, Value]:
    """Centre each chain in place. Return the variance within chains, and the estimate that pools them."""
    chains, length = sequence.shape

    def squares(chain: Value) -> Value:
        own, first = sequence[chain], sequence[chain, 0]
        # From the first draw, so that the mean of a stuck chain leaves exactly nothing.
        means[chain] = mean = first + total(length, lambda at: own[at] - first) / length.real()

        def centred_square(at: Lanes) -> Value:
            own[at] = centred = own[at] - mean
            return centred * centred

        return total(length, centred_square)

    within = summed(chains, squares) / (chains * (length - 1)).real()
    middle = summed(chains, lambda chain: means[chain] - means[0]) / chains.real()
    between = summed(chains, lambda chain: _square(means[chain] - means[0] - middle)) / (chains - 1).real()
    return within, within * (1 - 1 / length.real()) + between


def _autocorrelation_time(centred: Cells, within: Value, pooled: Value, products: Cells) -> Value:
    """Return the autocorrelation time, by Geyer's (1992) initial monotone sum over pairs of lags."""
    code, (chains, length), (known,) = within.code, centred.shape, products.shape

    def correlation(lag: Value) -> Value:
        product = Variable(code.literal(0))
        with code.when(known > 0):
            product.set(products[lag])
        with code.when((lag > 0) & known.equals(0)):
            product.set(summed(chains, lambda c: total(length - lag, lambda at: centred[c, at] * centred[c, at + lag])))
        return lag.equals(0).select(1, 1 - (within - product.get() / (chains * length).real()) / pooled)

    pairs = code.intrinsic("smax", (length - 1) >> 1, 1)
    most = (known > 0).select(pairs, code.intrinsic("smin", pairs, _DIRECT_LAGS // 2))
    count, time = Variable(code.literal(0, INTEGER)), Variable(code.literal(-1))
    lowest, even, pair = (Variable(code.literal(x)) for x in (math.inf, 0, 0))
    with code.while_any(lambda: (count.get() < most) & (lowest.get() > 0)):
        time.add((count.get() > 0).select(2 * lowest.get(), 0))
        even.set(correlation(2 * count.get()))
        pair.set(even.get() + correlation(2 * count.get() + 1))
        lowest.set((pair.get() > lowest.get()).select(lowest.get(), pair.get()))
        count.add(1)
    # The even lag of the pair that ends the sum steadies the estimate for antithetic chains.
    time.add(((pair.get() >= 0) | (even.get() > 0) | pair.get().differs(pair.get())).select(even.get(), 0))
    least = math.log(10) / maths.log((chains * length).real())
    unfinished = (lowest.get() > 0) & (count.get() < pairs)
    return unfinished.select(math.inf, (time.get() < least).select(least, time.get()))
