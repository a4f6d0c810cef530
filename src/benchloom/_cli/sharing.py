"""`benchloom push` and `benchloom pull`."""

import re
from typing import Annotated

import typer

from benchloom._cli.options import A_RUN, Results
from benchloom._cli.output import say, short
from benchloom._cli.sql import stored_runs
from benchloom._core.errors import InputError
from benchloom._core.paths import user_path
from benchloom._core.units import counted
from benchloom._sharing.branch import Branch
from benchloom._sharing.file_systems import Bucket, Folder
from benchloom._sharing.parts import Part
from benchloom._sharing.place import Place, Transfer
from benchloom._sharing.pull import Pull
from benchloom._sharing.push import Push
from benchloom._store.files import results_folder
from benchloom._store.names import find_run

_PLACES = "a folder, s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or git:BRANCH"

PlaceName = Annotated[str, typer.Argument(metavar="PLACE", help=f"It is {_PLACES}.")]
Logs = Annotated[bool, typer.Option("--logs", help="Also carry the trials' logs.")]
Data = Annotated[bool, typer.Option("--data", help="Also carry generated texts, packed data sets and traces.")]


def push_runs(
    place: PlaceName,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help=f"{A_RUN} Default: every finished run.")
    ] = None,
    logs: Logs = False,
    data: Data = False,
    env: Annotated[bool, typer.Option("--env", help="Also carry the values of the trials' variables.")] = False,
    allow_secrets: Annotated[
        bool, typer.Option("--allow-secrets", help="Also push runs in which an earlier release stored a secret.")
    ] = False,
    results: Results = None,
) -> None:
    folder = results_folder(results)
    folders = [find_run(folder, name) for name in runs] if runs else stored_runs(folder)
    target = _opened(place, must_exist=False)
    done = Push(target, _extras(logs, data), allow_secrets, env).send(folders)
    for run_id in done.unfinished:
        say(f"Run {run_id} has not ended, so it stays behind. If its process died, finish it with --resume.")
    news = " It had none before, so check its name unless this is the first push." * done.was_empty
    _conclude(done, "pushed", f"Pushed {counted(len(done.moved), 'run')} to {target.name}.{news}")
    if runs and done.unfinished:
        raise typer.Exit(1)


def pull_runs(place: PlaceName, logs: Logs = False, data: Data = False, results: Results = None) -> None:
    folder, source = results_folder(results), _opened(place, must_exist=True)
    done = Pull(source, folder, _extras(logs, data)).receive()
    for run_id in done.unfinished:
        say(f"Run {run_id} has not ended in {short(folder)}, so it is left as it is.")
    if done.was_empty:
        say(f"There are no runs in {source.name} yet. Check its name, unless nothing has been pushed so far.")
    else:
        _conclude(done, "pulled", f"Pulled {counted(len(done.moved), 'run')} from {source.name} into {short(folder)}.")


def _opened(place: str, *, must_exist: bool) -> Place:
    if place.startswith(("s3://", "gs://")):
        return Bucket(place)
    if place.startswith("git:") and "://" not in place:
        return Branch(place.removeprefix("git:"))
    if not place or re.match(r"[^/]+:", place):  # The text is not quoted, as it may have a password.
        raise InputError(f"A place is {_PLACES}. Start a folder's name with ./ if it has a colon.")
    return Folder(user_path(place).absolute(), must_exist=must_exist)


def _extras(logs: bool, data: bool) -> list[Part]:
    return [Part.logs] * logs + [Part.data] * data


def _conclude(done: Transfer, verb: str, result: str) -> None:
    for run_id, reason in sorted(done.refused.items()):
        say(f"Run {run_id} was not {verb}. {reason}")
    say(result + f" Already there: {counted(len(done.known), 'run')}." * bool(done.known))
    if done.refused:
        raise typer.Exit(1)
