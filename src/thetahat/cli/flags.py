"""The flags, in the groups that commands share. Each is named after its keyword, which checks its value."""

from collections.abc import Callable
from typing import Any

import click

from thetahat.cli import values
from thetahat.cli.paths import IMAGES, PAGES, TABLES, Destination

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
# Every flag of every command, by its Python keyword.
BY_KEYWORD: dict[str | None, click.Option] = {}


class Flag(click.Option):
    """An option that knows its heading in the help."""

    def __init__(self, *arguments: Any, section: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.section = section
        BY_KEYWORD[self.name] = self


class Command(click.Command):
    allow_extra_args = True

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.args:
            ctx.fail(f"{' '.join(ctx.args)!r} is left over; put quotes around a model or a name that has spaces")
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Other"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def flag(section: str, names: str, metavar: str | None, text: str, many: Any = None, **settings: Any) -> Decorator:
    """Declare a flag under a heading of the help. `many` is the callback that reads one that may be repeated."""
    repeated = {"multiple": True, "callback": many} if many else {}
    return click.option(*names.split(), cls=Flag, section=section, metavar=metavar, help=text, **repeated, **settings)


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def by_name(section: str, names: str, text: str) -> Decorator:
    return flag(section, names, "NAME=VALUE", text, values.numbers_by_name)


def whole(section: str, names: str, text: str) -> Decorator:
    return flag(section, names, "N", text, type=int)


model_argument = together(
    click.argument("model", required=False),
    flag("Model", "--model-file", "FILE", "Read the model from a file, or from standard input with -."),
)
source = together(
    flag("Model", "--prior --priors priors", '"NAME ~ FAMILY"', 'A prior, such as "a ~ normal(0, 5)".', values.priors),
    by_name("Model", "--fixed", "Hold a parameter at a value."),
    flag("Model", "--family", "NAME", "The family of a formula's response. [default: normal]"),
    flag("Model", "--link", "NAME", "The link of a formula, in place of the family's usual one."),
    flag("Model", "--series", "COLUMN", "Restart lags and equations at each level of a column."),
)
rows = together(
    flag("Data", "--column", "COLUMN", "The column that a bare family describes."),
    flag("Data", "--counts", "COLUMN", "How often each row occurred."),
    flag("Data", "--weights", "COLUMN", "Sampling weights, which give sandwich errors."),
    flag("Data", "--covariance", "FILE", "The errors' known covariance, as a matrix.", callback=values.matrix),
    flag("Data", "--where", "CONDITION", 'Use only these rows, such as "year >= 1950".'),
    flag("Data", "--missing", "error|drop", "What to do about rows with a missing value. [default: error]"),
    flag("Data", "--threshold", "X", "Fit the excesses over this value.", type=float),
    flag("Data", "--time", "COLUMN", "The column of dates or times: for blocks, peaks and lags."),
    flag("Data", "--block", "year|month", "Fit the maximum of each block. year-oct begins in October."),
    flag("Data", "--decluster", "SPAN", "Keep one peak of each cluster, as parted by 3d or 12h."),
    flag("Data", "--per-year", "X", "Rows in a year, so that return periods are in years.", type=float),
    flag("Data", "--years", "X", "Length of the record in years, in place of --per-year.", type=float),
)
notation = together(
    flag("File", "--decimal", ".|,", "The decimal mark."),
    flag("File", "--encoding", "NAME", "The text encoding, such as cp1252 or gbk."),
    flag("File", "--na", "TEXT", "Another spelling of a missing value, such as -999.", values.one_or_more),
    flag("File", "--not-na", "TEXT", "A label or number that looks missing and is data, as NA.", values.one_or_more),
)
reading = together(
    flag("File", "--sheet", "NAME", "The worksheet, by name or by position from 1."),
    flag(
        "File",
        "--skip",
        "N",
        "Lines to leave out at the top; if negative, at the end; or line numbers, such as 1,3.",
        callback=values.lines_to_skip,
    ),
    notation,
)
METHODS = "moments, least_squares, mle, map, mcmc, reml, lmoments, spacings or cdf_distance"
seed = whole("Method", "--seed", "Fix every random draw.")
searching = together(
    by_name("Method", "--start", "A starting value. It is rarely needed."),
    flag("Method", "--search", "NAME", "auto, or anneal to begin with simulated annealing. [default: auto]"),
    seed,
)
machine = together(
    flag("Machine", "--backend", "NAME", "auto, numpy or numba. [default: auto]"),
    flag("Machine", "--device", "cpu|gpu", "Where to fit. [default: cpu]"),
    whole("Machine", "--threads", "The most threads to use."),
)
estimating = together(
    searching,
    whole("Method", "--ddof", "For moments: 1 divides by n - 1, and 0 by n. [default: 1]"),
    whole("Method", "--bins", "For least_squares: the bins of the histogram. [default: by the sample]"),
    flag(
        "Sampling",
        "--sampler",
        "NAME",
        "auto, independence, nuts, metropolis, componentwise, gibbs, smc or rejection. [default: auto]",
    ),
    whole("Sampling", "--chains", "Chains to run. [default: 4]"),
    whole("Sampling", "--draws", "Draws to keep from each chain. [default: 1000]"),
    whole("Sampling", "--warmup", "Draws to discard before those."),
    flag("Sampling", "--proposal", "TEXT", 'A step size or family, as 0.1 or "a=chi2(current)".', values.proposal),
    machine,
)
batches = together(
    flag("Groups", "--by", "COLUMN", "Fit each level of a column on its own.", values.one_or_more),
    flag("Groups", "--scheduler client", "ADDRESS", "Spread the groups over a Dask cluster."),
    flag("Groups", "--keep-draws", None, "Hold every group's draws in memory.", is_flag=True, default=None),
)
truth = by_name("Output", "--truth", "A known value, to show in a plot or a comparison.")
_PREDICTED = ("mean", "observation")
questions = together(
    flag("Queries", "--quantile", "P", "The value with probability P at or below it.", values.numbers),
    flag("Queries", "--return-level", "PERIOD", "The value exceeded once in this period.", values.numbers),
    flag("Queries", "--cdf", "X", "The probability of a value at or below X.", values.numbers),
    flag("Queries", "--sf", "X", "The probability of a value above X.", values.numbers),
    flag("Queries", "--hazard", "X", "The rate of events at X, among those that reach it.", values.numbers),
    flag(
        "Queries", "--ask", "EXPRESSION", 'Any expression in parameters and queries: "sf(9, given=5)".', multiple=True
    ),
    flag("Queries", "--side", "lower|upper", "Give one-sided bounds.", type=click.Choice(("lower", "upper"))),
    flag("Queries", "--expect", "EXPRESSION", 'The mean of an expression in x, as "min(x, 1e6)".', multiple=True),
    flag("Queries", "--at", "COLUMN=VALUE", "Where to answer, such as year=2030,2050.", values.cells_by_name),
    flag("Queries", "--level", "P", "Of the intervals. [default: 0.95]", default=0.95, callback=values.probability),
    flag("Queries", "--interval", "KIND", "profile, wald or bootstrap; for a posterior, equal_tailed or hdi."),
    flag("Queries", "--robust", "HC0..HC3", "Use sandwich errors of this kind."),
    flag("Queries", "--cluster", "COLUMN", "Cluster the errors by this column; twice for two ways.", multiple=True),
    flag("Queries", "--gof", None, "Test the goodness of fit.", is_flag=True),
    flag("Queries", "--anova", None, "Test each term of a formula.", is_flag=True),
    flag("Queries", "--predict", "FILE", "Predict for the rows of this table."),
    flag("Queries", "--of", "NAME", "Predict this state or definition, in place of the response."),
    flag("Queries", "--ahead", "STEPS", "Forecast so many steps of a time series.", default=0, type=click.IntRange(0)),
    flag("Queries", "--states", None, "Give each hidden state at each time, and any steps ahead.", is_flag=True),
    flag(
        "Queries",
        "--predict-kind",
        "|".join(_PREDICTED),
        "What to predict. [default: mean]",
        default="mean",
        type=click.Choice(_PREDICTED),
    ),
)
average = flag("Queries", "--average", None, "Average the answers over a ranking's candidates.", is_flag=True)
as_json = flag("Output", "--json as_json", None, "Print JSON in place of text.", is_flag=True)


def table_file(text: str) -> Decorator:
    described = f"Write {text} as CSV, TSV or Parquet; - prints CSV."
    return flag("Output", "-o --output", "FILE", described, type=Destination(TABLES, allow_dash=True))


outputs = together(
    as_json,
    table_file("the table, the predictions or the states"),
    flag("Output", "--report", "FILE", "Write a self-contained HTML page.", type=Destination(PAGES)),
    flag("Output", "--plot", "FILE", "Write a figure as PNG, SVG or PDF.", type=Destination(IMAGES)),
    flag("Output", "--plot-kind", "KIND", "Such as density, qq, curve, trace or posterior. [default: an overview]"),
    flag("Output", "--save", "FILE", "Save the result, for `thetahat show`.", type=Destination()),
)
