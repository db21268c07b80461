"""`thetahat simulate`."""

from typing import Any

import click

import thetahat as th
from thetahat.cli import flags, terminal
from thetahat.cli.delivery import send_table
from thetahat.cli.paths import keep_apart, model_from, model_source


@click.command(
    cls=flags.Command,
    short_help="Draw data from a model.",
    epilog="""\b
Examples:
  thetahat simulate invgamma --param shape=3 --param scale=1 -n 1000 --output sample.csv
  thetahat simulate "y ~ normal(a*x + b, sd)" --params a=5,b=0,sd=10 --data x.csv
  thetahat simulate gamma --params shape=2,scale=3 -n 500 | thetahat rank -""",
)
@flags.model_argument
@flags.by_name("Model", "--param --params params", "A parameter's value. One left out is drawn from its prior.")
@flags.source
@flags.whole("Data", "-n --n", "The number of rows, for a model with no covariates.")
@flags.flag("Data", "--data", "FILE", "The covariates, or - for standard input.")
@flags.together(flags.reading, flags.seed, flags.table_file("the data"), flags.as_json)
def simulate(model: str | None, model_file: str | None, output: str | None, as_json: bool, **keywords: Any) -> None:
    """Draw data from MODEL, and print them as CSV."""
    source = model_source(model, model_file)
    keep_apart([keywords["data"], source], [output])
    drawn = th.simulate(model_from(model, source), **keywords)

    import pandas as pd

    frame = drawn if isinstance(drawn, pd.DataFrame) else pd.DataFrame({"x": drawn})
    if as_json:
        terminal.say_json(frame.to_dict("list"))
    if not as_json or output not in (None, "-"):
        send_table(frame, output or "-")
