"""`streamrobust learn` and `streamrobust predict`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamrobust_connectors import Progress, StreamError
from streamrobust_connectors.files.paths import check_apart

from .flags import Flags, flag
from .options import FIELDS, ModelOptions, RowOptions, StreamOptions, TimeOptions, names, reading_model
from .running import Saving, run

MODEL, LABELS = "Model", "Labels"


class AnswerOptions(Flags):
    coverage: float | None = flag("SHARE", "Write an interval that holds this share, such as 0.9.")
    explain: bool = flag(None, "Write the fields that moved each prediction most.", False)


class LabelOptions(Flags, panel=LABELS):
    id: str | None = flag("FIELD", "Join labels to their events by this field.")
    wait: str | None = flag("TIME", "Learn each event after this long, such as 30d, with its last label.")
    unlabelled: str | None = flag("VALUE", "The target of an event that gets no label.")
    max_waiting: int = flag("N", "The most events that wait for a label.", 100_000, min=1)
    horizon: int = flag("ROWS", "How many rows late the targets come, if no --id shows it.", 0, min=0)


class LearnerOptions(Flags, panel=MODEL):
    target: str | None = flag("FIELD", "The field to predict. A --model names its own.", panel=None)
    answers: AnswerOptions
    weights: bool = flag(None, "Write the weight that each row got.", False, panel=None)
    task: Literal["regression", "classification"] | None = flag(None, "By default, the first targets tell.")
    learner: Literal["linear", "boosted"] = flag(None, "Boosted trees fit curves and interactions.", "linear")
    estimate: Literal["auto", "mean", "typical"] = flag(
        None, "Auto predicts the mean. Typical takes a long tail for outliers.", "auto"
    )
    denoise: bool = flag(None, "Give the chances of the true class, not of the label to come.", False)
    model: Path | None = flag("MODEL", "Go on from a saved model.")
    joining: LabelOptions
    categories: list[str] | None = flag(
        "A,B", "Take these numbers for names, such as postcodes.", panel=FIELDS, read=names
    )
    clock: TimeOptions
    keys: ModelOptions


def learn(
    *,
    recipe: LearnerOptions,
    save: Path | None = flag("MODEL", "Save the model here at the end.", panel=MODEL),
    labels: str | None = flag("SOURCE", "Read labels from these files or this topic.", panel=LABELS),
    stream: StreamOptions,
) -> Progress:
    """Predict each row, then learn it. End with the errors and what was learned."""
    from streamrobust.learn.model import merged
    from streamrobust.monitor import Learner

    if not (recipe.target or recipe.model):
        raise typer.BadParameter("name the field to predict", param_hint="--target")
    stream.labels = labels

    def make() -> Learner:
        with _opening(recipe.model, stream) if recipe.model else nullcontext():
            return Learner(labels=bool(labels), **recipe.arguments())

    def gather(learners: list[Learner]) -> Any:
        return merged([learner.model() for learner in learners if learner._estimators()])

    return run(make, stream, save=Saving(save, gather) if save else None)


def predict(
    *,
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="A file that learn --save wrote.")],
    id: str | None = flag("FIELD", "Copy this field into the output.", panel=FIELDS),
    answers: AnswerOptions,
    rows: RowOptions,
    stream: StreamOptions,
) -> Progress:
    """Predict each row with a saved model, and learn nothing."""
    from streamrobust.monitor import Predictor

    def make() -> Predictor:
        with _opening(model, stream):
            return Predictor(model, id=id, **answers.arguments(), **rows.arguments())

    return run(make, stream)


def _opening(model: Path, stream: StreamOptions) -> AbstractContextManager[None]:
    if model.is_dir():
        raise StreamError(f"{model} is a folder: --model takes the file that learn --save writes")
    check_apart(model, stream.out, stream.dead_letter)
    return reading_model(model)
