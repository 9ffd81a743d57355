"""The result of one of the doctor's checks."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    PROBLEM = "PROBLEM"


class CheckResult(NamedTuple):
    level: Level
    message: str
