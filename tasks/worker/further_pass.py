"""Profiles a rank after its last figure. Whatever goes wrong from then on costs only the profile."""

import faulthandler
import random
import sys
import time
import traceback
from collections.abc import Generator
from contextlib import closing

from benchloom._core.errors import InputError, ProgramError, UnsupportedError
from benchloom._core.records import NO_PROFILE, Report, Reporter, SetbackError
from benchloom._core.rows import Iteration, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.profiling.measured import Measured
from benchloom.tasks.worker.forks import own_rows

# Code that works only once may wait for ever the second time. The pass gets these seconds, and a multiple of the first.
_PATIENCE_SECONDS, _PATIENCE = 300, 20


class FurtherPass:
    _trial: Trial
    _rerun: Rerun

    def __init__(self) -> None:
        self._measured, self._start = Measured(), time.monotonic()

    def watch(self, rows: Generator[Row, None, None], trial: Trial, rerun: Rerun) -> Generator[Row, None, None]:
        """Pass the timed rows on. `rerun` holds unless the benchmark yields another."""
        self._trial, self._rerun = trial, rerun
        with closing(rows):
            for row in rows:
                if isinstance(row, Rerun):
                    self._rerun = row
                    continue
                if isinstance(row, Iteration):
                    self._measured.add(row)
                yield row

    def run(self, report: Report) -> None:
        report("profiling", {"is_profiling": True})
        self._trial._turns.insist()
        patience = _PATIENCE_SECONDS + _PATIENCE * (time.monotonic() - self._start)
        faulthandler.dump_traceback_later(patience, exit=True, file=2)
        try:
            from benchloom.tasks.profiling.profiler import Profiler

            Reporter(report).add(Profiler(self._trial, self._measured, self._rerun).profile(self._again))
        except SetbackError:
            raise
        except (InputError, ProgramError, UnsupportedError) as error:
            report("details", {NO_PROFILE: str(error)})
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            report("details", {NO_PROFILE: f"The profiled pass raised {type(error).__name__}: {error}"})
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _again(self, trial: Trial) -> Generator[Row, None, None]:
        """The two sides of a comparison may have drawn different amounts of random numbers by now."""
        random.seed(seed := trial._config.seed)
        for module, seeder in (("numpy.random", "seed"), ("torch", "manual_seed")):
            if module in sys.modules:
                getattr(sys.modules[module], seeder)(seed)
        yield from own_rows(row for row in self._rerun.run(trial))
