"""`streamrobust learn` and `streamrobust predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import streamrobust
from streamrobust_connectors import StreamError
from streamrobust_connectors.files.paths import check_apart

from .options import (
    FIELDS,
    RUNNING,
    ModelOptions,
    RowOptions,
    StreamOptions,
    TimeOptions,
    grouped,
    option,
    split_names,
)
from .running import Saving, leave, run

Coverage = Annotated[float | None, option("SHARE", "Write an interval that holds this share, such as 0.9.")]


@grouped
def learn(
    *,
    target: Annotated[str, option("FIELD", "The field to predict.")],
    task: Annotated[
        Literal["regression", "classification"] | None, option(None, "By default, the first targets tell.")
    ] = None,
    learner: Annotated[
        Literal["linear", "boosted"], option(None, "Boosted trees fit curves and interactions.")
    ] = "linear",
    estimate: Annotated[
        Literal["typical", "mean"], option(None, "Choose the mean for money and counts.")
    ] = "typical",
    horizon: Annotated[int, option("ROWS", "How many rows late the targets come.", min=0)] = 0,
    coverage: Coverage = None,
    weights: Annotated[bool, option(None, "Write the weight that each row got.", None, "--weights")] = False,
    categories: Annotated[
        list[str] | None, option("A,B", "Take these numbers for names, such as postcodes.", FIELDS)
    ] = None,
    clock: TimeOptions,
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
    """Predict each row, then learn it. End with the errors and what was learned."""
    from streamrobust.monitor import Learner

    recipe: dict[str, Any] = {
        "learner": learner,
        "estimate": estimate,
        "horizon": horizon,
        "coverage": coverage,
        "weights": weights,
        "categories": split_names(categories),
    }
    flags = recipe | clock.arguments() | model.arguments()
    make = partial(Learner, target=target, task=task, id=id, max_waiting=max_waiting, **flags)
    leave(run(make, stream, save=Saving(save, _save) if save else None))


@grouped
def predict(
    *,
    model: Annotated[Path, option("MODEL", "A file that learn --save wrote.", None, "--model")],
    id: Annotated[str | None, option("FIELD", "Copy this field into the output.", FIELDS)] = None,
    coverage: Coverage = None,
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
            return Predictor(model, id=id, coverage=coverage, **rows.arguments())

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
    from streamrobust.learn.model import merged

    streamrobust.save(merged([learner.model() for learner in learners if learner._estimators()]), path)
