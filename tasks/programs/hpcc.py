"""The frame of HPCC's output, inside which STREAM and HPL print theirs."""

from benchloom.tasks.programs.reading import cut_short, refuse_several

_OPENING, _ENDING = "HPC Challenge Benchmark version", "End of HPC Challenge tests"


def check_hpcc(text: str) -> None:
    """Fail unless the text has at most one run of HPCC, and that one whole. HPCC appends each run to the same file."""
    refuse_several(text, "HPCC", _OPENING, _ENDING, "Begin of StarSTREAM", "Begin of HPL section")
    if _OPENING in text and _ENDING not in text.partition(_OPENING)[2]:
        raise cut_short("HPCC", f"the line '{_ENDING}'")
