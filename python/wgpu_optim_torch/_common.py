"""The types and the check that every module uses."""

import os
from collections.abc import Iterable
from typing import Any

from torch import Tensor

Json = dict[str, Any]
NamedParams = Iterable[tuple[str, Tensor]]
StrPath = str | os.PathLike[str]


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
