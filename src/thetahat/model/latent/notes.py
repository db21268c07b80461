"""What a user should know about the rows of a model with hidden states or Gaussian processes."""

from __future__ import annotations

from dataclasses import replace

from thetahat.errors import DataError
from thetahat.model.bound import Model
from thetahat.model.dynamic.description import seen_leaf
from thetahat.model.latent.points import Distances
from thetahat.model.latent.timeline import Timeline


def with_notes_on_states(model: Model) -> Model:
    spec = model.spec
    notes = [note for each in spec.inputs if isinstance(each, Timeline) for note in each.notes(model.memory)]
    notes += [note for each in spec.inputs if isinstance(each, Distances) for note in each.notes]
    for column in () if spec.dependence.is_ordered else dict.fromkeys(spec.series_columns.unobserved):
        if not (seen := model.values[seen_leaf(spec.slots.leaf(column))]).any():
            raise DataError(f"every value of {column!r} is missing")
        if not seen.all():
            notes.append(f"{column!r} is missing in {int((seen == 0).sum()):,} rows, which keep their hidden state.")
    return replace(model, notes=(*model.notes, *notes))
