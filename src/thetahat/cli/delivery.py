"""Print a result, answer the queries about it, and write the files that were asked for."""

from __future__ import annotations

import io
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import thetahat as th
from thetahat.cli import terminal
from thetahat.cli.paths import keep_apart
from thetahat.cli.spelling import as_flags
from thetahat.errors import listing, printable, unknown

if TYPE_CHECKING:
    from thetahat.output.answers import Answers, Questions

_MOST_GROUPS = 40


def _taken(keywords: dict[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: keywords.pop(field.name) for field in fields(kind) if field.name in keywords}


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def send_table(frame: Any, path: str) -> None:
    from thetahat.tables import write_table

    if path == "-":
        write_table(frame, text := io.StringIO())
        with terminal.results() as stream:
            # A pipe may end at a terminal too.
            stream.write(printable(text.getvalue(), keep="\n\t"))
    else:
        write_table(frame, path)
        terminal.mention(f"Wrote {path}")


@dataclass(frozen=True)
class Delivery:
    """The questions to ask of a result, and the places to send it to."""

    questions: Questions
    as_json: bool
    output: str | None
    report: str | None
    plot: str | None
    plot_kind: str | None
    save: str | None
    average: bool = False

    @classmethod
    def taken_from(cls, keywords: dict[str, Any], inputs: Iterable[str | None]) -> Delivery:
        """Take its flags out of a command's keywords, and refuse now what would otherwise fail after the work."""
        from thetahat.output.answers import Questions

        if keywords.get("keep_draws") and not keywords["by"]:
            raise click.UsageError("--keep-draws needs --by COLUMN")
        rows = keywords.pop("predict")
        keep_apart([*inputs, rows], [keywords[name] for name in ("output", "report", "plot", "save")])
        notation = {name: keywords.get(name) for name in ("decimal", "encoding", "na", "not_na")}
        new_data = None if rows is None else th.read(rows, **notation)
        keywords["level"] = keywords["level"] if _was_given("level") else None
        self = cls(Questions(**_taken(keywords, Questions), new_data=new_data), **_taken(keywords, cls))
        if self.as_json and self.output == "-":
            raise click.UsageError("--json and --output - both want standard output; choose one")
        if self.plot_kind is not None:
            self._check_plot_kind()
        if keywords.get("by"):
            self.check_groups(are_fits=click.get_current_context().info_name == "fit")
        self._check_questions()
        return self

    def _check_questions(self) -> None:
        """Refuse a flag whose answer would go nowhere."""
        asked = self.questions
        if asked.at and not (asked.queries or self.report or self._plot_options().get("at")):
            raise click.UsageError(
                "--at needs a query, such as --quantile 0.5, a report, or a kind of plot that takes it, such as curve"
            )
        if self.average and not asked.queries:
            raise click.UsageError("--average needs a query, such as --quantile 0.05")
        if asked.truth and not (self.plot or self.report) and click.get_current_context().info_name != "compare":
            raise click.UsageError("--truth needs --plot FILE or --report FILE; `thetahat compare` shows it in a table")
        if not asked.predicts and _was_given("predict_kind"):
            raise click.UsageError("--predict-kind needs --predict FILE, or --ahead without --states")
        if (
            self.output == "-"
            and not self.report
            and (asked.gof or asked.anova or (asked.queries and (asked.predicts or asked.states)))
        ):
            raise click.UsageError(
                "--output - prints one table, with no room for --gof, --anova, or queries beside --predict"
            )

    def _plot_options(self) -> dict[str, Any]:
        """The query flags that the plot of one fit takes."""
        if self.plot is None or self.plot_kind == "estimates":
            return {}
        from thetahat.output.plots import taken_by

        asked = self.questions
        # A query holds every covariate, which would leave none for a curve to run along.
        at = None if asked.queries and self.plot_kind in (None, "curve") else asked.combinations
        options = {"level": asked.level, "interval": asked.interval, "at": at, "ahead": asked.ahead}
        return taken_by(self.plot_kind, {name: value for name, value in options.items() if value})

    def _check_plot_kind(self) -> None:
        from thetahat.output.plots import KINDS

        if self.plot is None:
            raise click.UsageError("--plot-kind needs --plot FILE")
        if self.plot_kind not in (kinds := [*KINDS, "estimates"]):
            raise click.UsageError(unknown("kind of plot", self.plot_kind, kinds))

    def check_groups(self, are_fits: bool) -> None:
        """Refuse the flags that have a meaning only for a single group."""
        asked = self.questions
        wanted = {
            "--gof": asked.gof,
            "--anova": asked.anova and not are_fits,
            "--at without a query": asked.at and not asked.queries,
            "--predict": asked.new_data is not None,
            "--of": asked.of,
            "--ahead": asked.ahead,
            "--states": asked.states,
            "--plot-kind": self.plot_kind,
        }
        if refused := [name for name, given in wanted.items() if given]:
            raise click.UsageError(f"{listing(refused)} cannot go with --by; fit one group, chosen with --where")

    def deliver(self, result: Any) -> None:
        """Save, print, query and draw the result. Saving comes first, so that a failed query does not cost the fit."""
        from thetahat.output.frames import row_names

        if self.save:
            terminal.mention(f"Wrote {result.save(self.save)}")
        if self.average and not isinstance(result, th.Ranking | th.Rankings):
            raise click.UsageError("--average is for a ranking")
        if isinstance(result, th.Comparison) and self.questions.at and not (self.questions.queries or self.report):
            raise click.UsageError("--at needs a query here, since the plot of a comparison does not take it")
        result = result._with_errors(self.questions)
        as_text = not self.as_json and self.output != "-"
        settings = self.questions.settings if isinstance(result, th.Fit) else {}
        if as_text:
            terminal.say(result.page(**settings).reworded(as_flags).text(terminal.width()))
        answers = self._answers(result)
        if self.as_json:
            terminal.say_json(answers.added_to(result.to_dict(**settings)))
        # A printed row has one name, for its group and its term together.
        answers = replace(answers, terms={key: x.set_axis(row_names(x)) for key, x in answers.terms.items()})
        if as_text:
            for grid in answers.grids(_MOST_GROUPS, 0 if self.output else None):
                terminal.say(f"\n{grid.reworded(as_flags).text(terminal.width())}")
        if self.output:
            send_table(answers.table(result), self.output)
        if self.report:
            terminal.mention(f"Wrote {result._document(answers).write(self.report)}")
        if self.plot:
            self._draw(result, self.plot)

    def _answers(self, result: Any) -> Answers:
        if not (self.questions.anova and isinstance(result, th.Fits)):
            return (result.average() if self.average else result)._answer(self.questions)
        answers = result._answer(replace(self.questions, anova=False))
        return replace(answers, questions=self.questions, terms={"": result.anova()})

    def _draw(self, result: Any, path: str) -> None:
        from thetahat.output.plots import save_figure

        asked = self.questions
        chosen: dict[str, Any] = {name: x for name, x in (("kind", self.plot_kind), ("truth", asked.truth)) if x}
        subject = result.best if (chosen or "at" in self._plot_options()) and isinstance(result, th.Ranking) else result
        if isinstance(subject, th.Fit):
            chosen |= self._plot_options()
        elif isinstance(subject, th.Comparison):
            chosen |= {"level": asked.settings["level"], "interval": asked.interval}
        terminal.mention(f"Wrote {save_figure(subject.plot(**chosen), path)}")
