"""What `monitor --save` writes and `monitor --model` starts from."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streamrobust.saving.envelope import Saved, load
from streamrobust.saving.versions import Export


class MonitorModel(Saved):
    """The models of a monitor's keys, with no tie to the source that taught them.

    `Monitor.model` makes one. Save it with `streamrobust.save`, and pass it or its file to
    `Monitor(model=...)`.

    Parameters
    ----------
    settings
        Those of the monitor that learned them.
    columns
        What was learned of the columns.
    models
        Each key's model, as bytes.
    """

    _by_key = "models"

    def __init__(self, settings: Mapping[str, Any], columns: Export, models: Mapping[str, bytes]) -> None:
        self.settings = dict(settings)
        self.columns = dict(columns)
        self.models = dict(models)

    @property
    def fields(self) -> list[str]:
        """The fields that the models know."""
        if gathered := self.columns.get("interval fields"):
            return [field["name"] for field in gathered["fields"]]
        return list(self.columns["fields"]["names"])


def pooled(parts: Sequence[MonitorModel], earlier: MonitorModel | None = None) -> MonitorModel:
    """Join the models of a topic's partitions, which may each hold `earlier` ones that they never met."""
    if not parts:
        raise ValueError("nothing has been learned")
    before = earlier.models if earlier else {}
    learned = [{key: it for key, it in part.models.items() if it != before.get(key)} for part in parts]
    models = {key: model for part in learned for key, model in part.items()}
    if len(models) < sum(map(len, learned)):
        raise ValueError("several partitions have a model for the same key")
    widest = max(parts, key=lambda part: len(part.fields))
    return MonitorModel(widest.settings, widest.columns, before | models)


def as_model(model: MonitorModel | str | os.PathLike[str]) -> MonitorModel:
    """Open a file, once for all the partitions that ask for it."""
    found = model if isinstance(model, Saved) else _opened(os.fspath(model), Path(model).stat().st_mtime_ns)
    if not isinstance(found, MonitorModel):
        raise ValueError(
            f"a monitor starts from what monitor --save wrote, not from a {type(found).__name__}"
        )
    return found


@functools.lru_cache(maxsize=1)
def _opened(path: str, modified: int) -> Any:
    return load(path)
