"""Takes off what launchers and log collectors add to a program's lines: colours, labels and times."""

import re
from itertools import chain, islice

_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\(B|_[^\x07\n]*\x07)")  # The last is Buildkite's time.
# Open MPI tags each piece that it reads, so a line that is printed in parts has tags inside it too.
_MPI_TAG = re.compile(r"(\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})?(\[([\w.-]+@)?\d+,\d+\])?<std(out|err|diag)>:")
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?"
_SYSLOG_TIME = r"\w{3} [ \d]\d [\d:.]{8,}"
_UNMISTAKABLE = (
    r"\([^()\n]*\bpid=\d+[^()\n]*\)",  # Ray and SkyPilot
    r"\[pod/[^\]\n]+\]",  # kubectl logs --prefix
    rf"{_TIME} std(out|err) [FP]",  # A container runtime's own file
    rf"({_SYSLOG_TIME}|{_TIME}|\[ *\d+\.\d+\]) [\w.-]+ [^\s:\[]+\[\d+\]:",  # journald and syslog
    r"\[(default|rank)\d+\]:",  # torchrun
)
_AMBIGUOUS = (
    rf"([^\t\n]+\t[^\t\n]+\t)?\ufeff?{_TIME}",  # GitHub Actions and --timestamps. `gh` adds the job and the step.
    rf"\[{_TIME}\]",
    r"\[\d\d:\d\d:\d\d\]|\d\d:\d\d:\d\d(\.\d+)?(?= |$)",  # Jenkins and TeamCity
    r"#\d+ \d+\.\d+(?= |$)",  # docker build
    rf"{_SYSLOG_TIME} [\w.-]+ [^\s:]+:",
    r"\w[\w.-]* +\|(?!\|)",  # docker compose
    r" *\d+:(?= |$)",  # srun --label
    r"\[\d+\](?= |$)",  # mpiexec -prepend-rank
)
_FIRST_WORD = re.compile(r"[ \t]*(\S+) ?")
_FEWEST_LINES, _MOST_WORDS = 4, 12


def without_prefixes(text: str, *, thorough: bool = True) -> str:
    """The text as the program printed it, with LF ending each line.

    Unless `thorough`, a plain time or label stays, because an unknown program may have printed that itself.
    """
    text = _ESCAPE.sub("", text).replace("\r\n", "\n")
    if "\n" not in text:
        text = text.replace("\r", "\n")
    if "<std" in text:
        text = _MPI_TAG.sub("", text)
    prefixes = "|".join(_UNMISTAKABLE + _AMBIGUOUS if thorough else _UNMISTAKABLE)
    text = re.sub(rf"^(?:(?:{prefixes}) ?)+", "", text, flags=re.MULTILINE)
    return (_without_shared_words(text) if thorough else text).replace("\r", "\n")


def _without_shared_words(text: str) -> str:
    """Take off the words with which every line starts, digits aside. That covers pdsh, stern and most loggers."""
    lines = text.split("\n")
    for _ in range(_MOST_WORDS):
        if not _start_alike(lines):
            break
        lines = [line[word.end() :] if (word := _FIRST_WORD.match(line)) else line for line in lines]
    return "\n".join(lines)


def _start_alike(lines: list[str]) -> bool:
    shapes = (re.sub(r"\d+", "0", word[1]) for word in map(_FIRST_WORD.match, lines) if word)
    top = list(islice(shapes, _FEWEST_LINES))
    is_content = not top or top[0].startswith(("{", "#"))
    return len(top) == _FEWEST_LINES and not is_content and all(shape == top[0] for shape in chain(top, shapes))
