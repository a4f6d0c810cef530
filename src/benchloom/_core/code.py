"""What a rank must know of its kind."""

from typing import NamedTuple


class Code(NamedTuple):
    """With this, a rank needs no entry points, which its node may lack, and does not import the kind's config."""

    run: str  # As module:function.
    needs_torch: bool
