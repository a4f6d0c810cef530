"""The key of a placed case, as the views' column `case_key` has it."""

from typing import NewType

CaseKey = NewType("CaseKey", str)


def case_key(case_id: str, node: str | None = None, device: str | None = None) -> CaseKey:
    return CaseKey(f"{case_id}/{node or ''}/{device or ''}")
