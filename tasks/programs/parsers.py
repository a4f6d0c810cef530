"""Finds the parsers by their entry points, and says which metrics each can give."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import metadata
from pkgutil import resolve_name

from benchloom._core.errors import InputError, UnreadableError, suggestion
from benchloom._core.rows import Iteration, Metric, Row
from benchloom.tasks.programs.prefixes import without_prefixes
from benchloom.tasks.programs.ranks import check_ranks
from benchloom.tasks.programs.reading import refuse_any

Parser = Callable[[str], Iterable[Row]]
MOST_BYTES = 100 * 2**20  # Of one output.

_LAUNCH_FAILURE = (
    r"^\s*(mpirun|mpiexec|prterun) (noticed|detected|has exited)|MPI_ABORT was invoked|BAD TERMINATION OF ONE"
    r"|^\s*srun: error: .*tasks? [\d,-]+: |slurmstepd.*error: .*CANCELLED"
)
_METRICS: dict[Parser, tuple[str, ...]] = {}


def gives(*metrics: str) -> Callable[[Parser], Parser]:
    """Declare the metrics that a parser can give, so that `expect` can be checked before the program runs."""

    def note(parser: Parser) -> Parser:
        _METRICS[parser] = metrics
        return parser

    return note


@cache
def find_parser(name: str) -> str:
    """The parser's location, as module:function. A node then needs only that module, and no entry point."""
    entries = metadata.entry_points(group="benchloom.parsers")
    if name not in entries.names:
        raise InputError(f"There is no parser '{name}'. {suggestion(name, entries.names)}")
    try:
        entries[name].load()
    except Exception as error:  # Importing a user's module can raise anything.
        raise InputError(f"The parser '{name}' cannot be loaded: {error!r}. Mend it.") from None
    return entries[name].value


def metrics_of(parser: str) -> tuple[str, ...] | None:
    return _METRICS.get(resolve_name(parser))


def parse(parser: str, text: str, *, nodes: int = 1, processes: int = 1) -> list[Row]:
    """Run a parser to its end before returning any row, so that an output which ends badly gives no figure.

    `nodes` and `processes` are what the program was given to run on.
    """
    text = without_prefixes(text, thorough=parser.startswith(f"{__package__}."))
    try:
        rows = _rows(resolve_name(parser), text)
    except UnreadableError:
        refuse_any(_LAUNCH_FAILURE, text, "The launcher")
        raise
    refuse_any(_LAUNCH_FAILURE, text, "The launcher")
    check_ranks(rows, nodes, processes)
    return rows


def _rows(parser: Parser, text: str) -> list[Row]:
    try:
        rows = list(parser(text))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UnreadableError(f"The output is not laid out as the parser expects: {error!r}.") from None
    if not any(isinstance(row, Metric | Iteration) for row in rows):
        raise UnreadableError("The output has no result.")
    return rows
