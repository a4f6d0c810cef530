"""The embedded Prefect's own process: Prefect's server, made to start quickly and to rest while it has no work.

Start it only through `embedded`, which gives it the quiet settings. Usage: python -m ... PORT
"""

import asyncio
import gc
import sys
from datetime import timedelta
from functools import partial
from typing import Any

from benchloom._services.ports import LOOPBACK

_LOOK = timedelta(seconds=3)  # At its queue of housekeeping. The default takes 2% of a core from a trial.


async def serve(port: int) -> None:
    gc.disable()  # Collections would double the time of these imports.
    import uvicorn
    from prefect.server.api import background_workers, server
    from prefect.settings import get_current_settings
    from sqlalchemy.orm import configure_mappers

    workers: Any = background_workers
    workers.Worker = partial(workers.Worker, minimum_check_interval=_LOOK, scheduling_resolution=_LOOK)
    gc.freeze()
    app = server.create_app(final=True)
    if not get_current_settings().server.database.migrate_on_start:
        await _create_tables()
    configure_mappers()  # Or the first request would wait for it.
    gc.freeze()
    gc.enable()
    await uvicorn.Server(uvicorn.Config(app, LOOPBACK, port, log_level="warning")).serve()


async def _create_tables() -> None:
    """Make a database that will not be kept. Prefect's migrations would take ten seconds to reach the same tables."""
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in table.indexes:  # Prefect declares some twice, so `create_all` fails.
                await connection.execute(CreateIndex(index, if_not_exists=True))


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
