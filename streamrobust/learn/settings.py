"""A learner's settings: which go together, and which a saved model gives."""

import inspect
from collections.abc import Callable
from typing import Any

from streamrobust.core.conformal import check_coverage
from streamrobust.core.values import check_choice, check_count
from streamrobust.linear_model.robust_regressor import LONGEST_HORIZON
from streamrobust.pipeline.read.cells import fold, is_within

from .join import MAX_WAITING
from .model import KeyedModel
from .tasks import TASKS, Classification, Recipe, Regression

Settings = dict[str, Any]
_FREE = ("time_format", "time_zone", "horizon")  # These may differ from a saved model's.


def check(settings: Settings) -> None:
    if not settings["target"]:
        raise ValueError("name the column to predict with --target")
    check_choice("task", settings["task"], (None, *TASKS))
    check_choice("learner", settings["learner"], ("linear", "boosted"))
    check_choice("estimate", settings["estimate"], ("auto", "mean", "typical"))
    check_count("horizon", settings["horizon"], 0, LONGEST_HORIZON)
    check_count("max_waiting", settings["max_waiting"], 1, 10**8)
    if settings["coverage"] is not None:
        check_coverage(settings["coverage"])
    if settings["denoise"] and task_of(settings) == Regression.name:
        raise ValueError("--denoise is for classes, and the other flags ask for a quantity")
    has_wait = settings["wait"] is not None
    if (has_wait or settings["labels"]) and not settings["id"]:
        raise ValueError("--wait and --labels need --id, the column by which a label finds its event")
    if has_wait and not settings["time"]:
        raise ValueError("--wait needs --time. To wait for a number of events instead, give --max-waiting")
    has_end = has_wait or settings["max_waiting"] != MAX_WAITING
    if settings["id"] and settings["unlabelled"] is not None and not has_end:
        raise ValueError("say how long a label may take: --wait 30d, or --max-waiting for a number of events")


def task_of(settings: Settings) -> str | None:
    """Return the task if the settings tell it."""
    if settings["task"]:
        return settings["task"]
    if settings["estimate"] == "mean" or settings["horizon"]:
        return Regression.name
    return Classification.name if settings["denoise"] else None


def recipe_of(settings: Settings) -> Recipe:
    return Recipe(
        settings["learner"] == "boosted", **{it: settings[it] for it in Recipe._fields if it in settings}
    )


def as_trained(settings: Settings, model: KeyedModel, init: Callable[..., None]) -> Settings:
    """Fill in the settings that a model was trained with, and refuse those that contradict it."""
    parameters, filled = inspect.signature(init).parameters, {}
    for name, trained in model._flags().items():
        given = settings[name]
        if given == parameters[name].default:
            filled[name] = trained
        elif name not in _FREE and fold(str(given)) != fold(str(trained)) and (trained or name != "target"):
            was = "none" if trained is None else repr(trained)
            raise ValueError(f"the model was trained with {name} {was}, not {given!r}")
    columns = [
        name for name in (*model.numbers, *model.categories) if not is_within(name, settings["ignore"])
    ]
    filled["fields"] = settings["fields"] or columns  # A column that was left out must not join now.
    return settings | filled | {"missing": list(dict.fromkeys([*model.missing, *settings["missing"]]))}
