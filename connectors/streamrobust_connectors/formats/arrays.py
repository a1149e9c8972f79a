"""A JSON array of any length as one line for each item, so that it is read as JSON Lines are."""

import json
import re

from ..protocol import StreamError
from .messages import MAX_MESSAGE_BYTES

_START = re.compile(r"\s*\[\s*[{\]]")
_UNDECIDED = re.compile(r"\s*(\[\s*)?")
_BETWEEN = re.compile(r"[\s,\[\]]*")
_find_end = json.JSONDecoder(strict=False, parse_float=len, parse_int=len).raw_decode  # values are not used


class ArraySplitter:
    """Rewrites text that starts as an array of objects, and passes any other text on unchanged.

    Examples
    --------
    >>> splitter = ArraySplitter()
    >>> splitter.feed('[{"a": 1}, {"a"', ended=False), splitter.feed(": 2}]", ended=True)
    ('{"a": 1}\\n', '{"a": 2}\\n')
    """

    def __init__(self) -> None:
        self.is_array: bool | None = None
        self._held = ""
        self._items = 0

    def feed(self, text: str, *, ended: bool) -> str:
        text, self._held = self._held + text, ""
        if self.is_array is None:
            if not ended and len(text) < MAX_MESSAGE_BYTES and _UNDECIDED.fullmatch(text):
                self._held = text
                return ""
            self.is_array = _START.match(text) is not None
        return self._split(text, ended) if self.is_array else text

    def _split(self, text: str, ended: bool) -> str:
        lines, end = list[str](), 0
        while (between := _BETWEEN.match(text, end)) and (start := between.end()) < len(text):
            try:
                end = _find_end(text, start)[1]
            except (ValueError, RecursionError) as error:
                if not lines and (ended or len(text) - start > MAX_MESSAGE_BYTES):
                    raise self._broken(error, len(text) - start) from None
                self._held = text[start:]
                break
            if end == len(text) and text[start] != "{" and not ended:  # a number may go on
                self._held = text[start:]
                break
            lines.append(text[start:end].replace("\n", " ") + "\n")
        self._items += len(lines)
        return "".join(lines) + (self.feed("", ended=True) if ended and self._held else "")

    def _broken(self, error: Exception, length: int) -> StreamError:
        cause = getattr(error, "msg", "it is nested too deeply").removesuffix(" starting at")
        too_long = f", or is longer than {MAX_MESSAGE_BYTES:,} bytes" if length > MAX_MESSAGE_BYTES else ""
        return StreamError(f"item {self._items + 1} of its array is not valid JSON ({cause}){too_long}")
