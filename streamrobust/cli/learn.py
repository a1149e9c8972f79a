"""`streamrobust learn` and `streamrobust predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import streamrobust
from streamrobust_connectors import StreamError
from streamrobust_connectors.files.paths import check_apart

from .options import FIELDS, RUNNING, ModelOptions, RowOptions, StreamOptions, grouped, option
from .running import Saving, leave, run


@grouped
def learn(
    *,
    target: Annotated[str, option("FIELD", "The field to predict.")],
    task: Annotated[
        Literal["regression", "classification"] | None, option(None, "By default, the first targets tell.")
    ] = None,
    save: Annotated[Path | None, option("MODEL", "Save the model here at the end.", RUNNING)] = None,
    id: Annotated[
        str | None, option("FIELD", "Join labels that come later to their events by this field.", FIELDS)
    ] = None,
    max_waiting: Annotated[
        int, option("N", "The most events that wait for a label.", FIELDS, min=1)
    ] = 100_000,
    model: ModelOptions,
    stream: StreamOptions,
) -> None:
    """Predict each row, then learn it. End with robust metrics and the coefficients."""
    from streamrobust.monitor import Learner

    make = partial(Learner, target=target, task=task, id=id, max_waiting=max_waiting, **model.arguments())
    leave(run(make, stream, save=Saving(save, _save) if save else None))


@grouped
def predict(
    *,
    model: Annotated[Path, option("MODEL", "A file that learn --save wrote.", None, "--model")],
    id: Annotated[str | None, option("FIELD", "Copy this field into the output.", FIELDS)] = None,
    rows: RowOptions,
    stream: StreamOptions,
) -> None:
    """Predict each row with a saved model, and learn nothing."""
    from streamrobust.monitor import Predictor

    if model.is_dir():
        raise StreamError(f"{model} is a folder: --model takes the file that learn --save writes")
    check_apart(model, stream.out, stream.dead_letter)

    def make() -> Predictor:
        with reading_model(model):
            return Predictor(model, id=id, **rows.arguments())

    leave(run(make, stream))


@contextmanager
def reading_model(path: Path) -> Iterator[None]:
    """Say in one line why a saved model cannot be opened."""
    try:
        yield
    except OSError as error:
        raise StreamError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise StreamError(str(error)) from None


def _save(learners: list[Any], path: Path) -> None:
    from streamrobust.monitor.keyed_model import merged

    streamrobust.save(merged([learner.model() for learner in learners if learner._estimators()]), path)
