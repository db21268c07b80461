"""The commands that give a result: `fit`, `compare`, `rank` and `show`."""

from typing import Any

import click

import thetahat as th
from thetahat.cli import flags, values
from thetahat.cli.delivery import Delivery
from thetahat.cli.paths import model_from, model_source


@click.command(
    cls=flags.Command,
    short_help="Estimate a model's parameters.",
    epilog="""\b
Examples:
  thetahat fit flows.csv gev --return-level 10,100 --plot flows.png
  thetahat fit line.csv "y ~ normal(a*x + b, sd)" --prior "a ~ normal(0, 5)" --json
  thetahat fit trial.xlsx model.txt --report trial.html --save trial.thetahat
  thetahat fit gauges.parquet "flow ~ gev" --by gauge --output fits.csv
  cat sample.txt | thetahat fit - gamma --quantile 0.99""",
)
@click.argument("data")
@flags.model_argument
@flags.source
@flags.flag("Method", "--method", "NAME", f"{flags.METHODS}. [default: mcmc with priors or group effects, else mle]")
@flags.together(flags.estimating, flags.rows, flags.reading, flags.batches, flags.questions, flags.outputs, flags.truth)
def fit(data: str, model: str | None, model_file: str | None, **keywords: Any) -> None:
    """Estimate the parameters of MODEL from DATA, and verify the result.

    DATA is a CSV, TSV, text, xlsx or Parquet file, or - for standard input. MODEL is a family, such as gamma; model
    text, such as "y ~ normal(a*x + b, sd)"; or a file that holds it. Flags that take names or numbers may be repeated.
    """
    source = model_source(model, model_file)
    delivery = Delivery.taken_from(keywords, inputs=(data, source))
    delivery.deliver(th.fit(data, model_from(model, source), **keywords))


@click.command(
    cls=flags.Command,
    short_help="Fit one model by several methods, side by side.",
    epilog="""\b
Examples:
  thetahat compare sample.csv invgamma --truth shape=3,scale=1
  thetahat compare sample.csv invgamma --prior "shape ~ chi2(2)" --report out.html
  thetahat compare flows.csv gev --methods lmoments,mle --return-level 100""",
)
@click.argument("data")
@flags.model_argument
@flags.source
@flags.flag(
    "Method", "--methods --method methods", "NAMES", f"{flags.METHODS}. [default: the first five]", values.names
)
@flags.together(flags.estimating, flags.rows, flags.reading, flags.batches, flags.questions, flags.outputs, flags.truth)
def compare(data: str, model: str | None, model_file: str | None, **keywords: Any) -> None:
    """Fit MODEL to DATA by several methods, and set the results side by side.

    DATA and MODEL are as for `thetahat fit`. Every method answers the queries.
    """
    source = model_source(model, model_file)
    delivery = Delivery.taken_from(keywords, inputs=(data, source))
    delivery.deliver(th.compare(data, model_from(model, source), truth=delivery.questions.truth, **keywords))


@click.command(
    cls=flags.Command,
    short_help="Find the family that fits best.",
    epilog="""\b
Examples:
  thetahat rank losses.xlsx --column amount
  thetahat rank flows.csv gev gumbel pearson3 --plot ranking.png
  thetahat rank lives.csv --response "survival(time, failed)" --quantile 0.1""",
)
@click.argument("data")
@click.argument("candidates", nargs=-1)
@flags.flag("Model", "--families", "NAMES", "The candidates, as a list with commas.", values.names)
@flags.flag("Model", "--response", "TEXT", 'The left side of each candidate, such as "survival(time, event)".')
@flags.flag("Model", "--discrete/--continuous", None, "Which families to try. [default: by the data]", default=None)
@flags.together(flags.source, flags.searching, flags.machine, flags.rows, flags.reading)
@flags.together(flags.batches, flags.questions, flags.average, flags.outputs)
def rank(data: str, candidates: tuple[str, ...], families: list[str] | None, **keywords: Any) -> None:
    """Fit each of CANDIDATES to DATA by maximum likelihood, and order them by AICc.

    A candidate is a family or model text. By default they are all the families whose support holds the data. The best
    one answers the queries, or with --average all do, by their weights.
    """
    delivery = Delivery.taken_from(keywords, inputs=(data,))
    delivery.deliver(th.rank(data, [*candidates, *(families or ())] or None, **keywords))


@click.command(
    cls=flags.Command,
    short_help="Print, query or plot a saved result.",
    epilog="""\b
Examples:
  thetahat show flows.thetahat
  thetahat show flows.thetahat --return-level 500 --level 0.9 --report flows.html""",
)
@click.argument("file")
@flags.together(flags.questions, flags.average, flags.notation, flags.outputs, flags.truth)
def show(file: str, **keywords: Any) -> None:
    """Open a FILE that --save wrote. It answers every query with no refit."""
    delivery = Delivery.taken_from(keywords, inputs=(file,))
    if isinstance(result := th.load(file), th.Fits | th.Comparisons | th.Rankings):
        delivery.check_groups(are_fits=isinstance(result, th.Fits))
    delivery.deliver(result)
