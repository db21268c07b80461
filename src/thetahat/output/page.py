"""What a result shows of itself, in a terminal or a notebook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from thetahat.output.grid import WIDTH, Grid, escaped, wrapped


@dataclass(frozen=True)
class Page:
    """A table with its heading and model, short lines of `facts`, and `notes` that the reader must not miss."""

    heading: str
    model: Sequence[str]
    grid: Grid
    facts: Sequence[str] = ()
    notes: Sequence[str] = ()

    def reworded(self, change: Callable[[str], str]) -> "Page":
        return replace(self, grid=self.grid.reworded(change), notes=list(map(change, self.notes)))

    def text(self, width: int = WIDTH) -> str:
        blocks = [
            wrapped(self.heading, width, later="  "),
            [line for each in self.model for line in wrapped(each, width, first=" " * 2, later=" " * 6)],
            replace(self.grid, footnotes=[*self.grid.footnotes, *self.facts]).text(width).split("\n"),
            [line for note in self.notes for line in wrapped(note, width, first="Note: ", later=" " * 6)],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def html(self) -> str:
        model = "\n".join(escaped(line) for line in self.model)
        return "".join(
            [
                f'<div class="thetahat"><p><strong>{escaped(self.heading)}</strong></p>',
                f'<pre style="white-space:pre-wrap">{model}</pre>' if model else "",
                self.grid.html(),
                f"<p>{'<br>'.join(map(escaped, self.facts))}</p>" if self.facts else "",
                *(f"<p><strong>Note:</strong> {escaped(note)}</p>" for note in self.notes),
                "</div>",
            ]
        )
