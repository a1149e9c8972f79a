"""`streamrobust learn` and `streamrobust predict`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import streamrobust
from streamrobust_connectors import StreamError
from streamrobust_connectors.files.paths import check_apart

from .options import (
    FIELDS,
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
Explain = Annotated[
    bool, option(None, "Write the fields that moved each prediction most.", None, "--explain")
]
MODEL, LABELS = "Model", "Labels"


@dataclass(kw_only=True)
class RecipeOptions:
    task: Annotated[
        Literal["regression", "classification"] | None,
        option(None, "By default, the first targets tell.", MODEL),
    ] = None
    learner: Annotated[
        Literal["linear", "boosted"], option(None, "Boosted trees fit curves and interactions.", MODEL)
    ] = "linear"
    estimate: Annotated[
        Literal["auto", "mean", "typical"],
        option(None, "Auto predicts the mean. Typical takes a long tail for outliers.", MODEL),
    ] = "auto"
    denoise: Annotated[
        bool,
        option(None, "Give the chances of the true class, not of the label to come.", MODEL, "--denoise"),
    ] = False


@dataclass(kw_only=True)
class LabelOptions:
    id: Annotated[str | None, option("FIELD", "Join labels to their events by this field.", LABELS)] = None
    wait: Annotated[
        str | None,
        option("TIME", "Learn each event after this long, such as 30d, with its last label.", LABELS),
    ] = None
    unlabelled: Annotated[
        str | None, option("VALUE", "The target of an event that gets no label.", LABELS)
    ] = None
    max_waiting: Annotated[int, option("N", "The most events that wait for a label.", LABELS, min=1)] = (
        100_000
    )
    horizon: Annotated[
        int,
        option("ROWS", "How many rows late the targets come, if there is no --id to show it.", LABELS, min=0),
    ] = 0


@grouped
def learn(
    *,
    target: Annotated[str | None, option("FIELD", "The field to predict. A --model names its own.")] = None,
    coverage: Coverage = None,
    explain: Explain = False,
    weights: Annotated[bool, option(None, "Write the weight that each row got.", None, "--weights")] = False,
    recipe: RecipeOptions,
    model: Annotated[Path | None, option("MODEL", "Go on from a saved model.", MODEL, "--model")] = None,
    save: Annotated[Path | None, option("MODEL", "Save the model here at the end.", MODEL)] = None,
    labels: Annotated[
        str | None, option("SOURCE", "Read labels from these files or this topic.", LABELS)
    ] = None,
    joining: LabelOptions,
    categories: Annotated[
        list[str] | None, option("A,B", "Take these numbers for names, such as postcodes.", FIELDS)
    ] = None,
    clock: TimeOptions,
    fields: ModelOptions,
    stream: StreamOptions,
) -> None:
    """Predict each row, then learn it. End with the errors and what was learned."""
    from streamrobust.monitor import Learner

    if not (target or model):
        raise typer.BadParameter("name the field to predict", param_hint="--target")
    flags = asdict(recipe) | asdict(joining) | clock.arguments() | fields.arguments()
    flags |= {
        "coverage": coverage,
        "explain": explain,
        "weights": weights,
        "categories": split_names(categories),
    }
    stream.labels = labels

    def make() -> Learner:
        with _opening(model, stream) if model else nullcontext():
            return Learner(target=target, model=model, labels=bool(labels), **flags)

    leave(run(make, stream, save=Saving(save, _save) if save else None))


@grouped
def predict(
    *,
    model: Annotated[Path, option("MODEL", "A file that learn --save wrote.", None, "--model")],
    id: Annotated[str | None, option("FIELD", "Copy this field into the output.", FIELDS)] = None,
    coverage: Coverage = None,
    explain: Explain = False,
    rows: RowOptions,
    stream: StreamOptions,
) -> None:
    """Predict each row with a saved model, and learn nothing."""
    from streamrobust.monitor import Predictor

    def make() -> Predictor:
        with _opening(model, stream):
            return Predictor(model, id=id, coverage=coverage, explain=explain, **rows.arguments())

    leave(run(make, stream))


def _opening(model: Path, stream: StreamOptions) -> AbstractContextManager[None]:
    if model.is_dir():
        raise StreamError(f"{model} is a folder: --model takes the file that learn --save writes")
    check_apart(model, stream.out, stream.dead_letter)
    return reading_model(model)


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
