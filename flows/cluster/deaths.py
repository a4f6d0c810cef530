"""Words the end of a rank that did not report its own."""

from concurrent.futures import Future

from benchloom._campaign.placement import Node
from benchloom.flows.cluster.executor import NodeError, WorkerDiedError
from benchloom.tasks.worker.job import Ended


def death(task: Future[Ended], node: Node, advice: str, memory_advice: str) -> str:
    """The first line says what happened. `advice` fits any death, and `memory_advice` a lack of memory."""
    died = f"The process died on {node.name}:"
    try:
        ended = task.result()
    except WorkerDiedError as error:
        return f"{died} its Ray worker was killed, as when memory runs out.{advice}{memory_advice}\n\n{error}"
    except NodeError as error:
        return str(error)
    if ended.exit.signal == "SIGKILL":
        return f"{died} it got SIGKILL, as when memory runs out.{advice}{memory_advice}"
    if ended.exit.signal:
        return f"{died} it got {ended.exit.signal}.{advice}\n\n{ended.stack}".rstrip()
    if ended.result:
        return f"{died} {ended.result}"
    return f"{died} it {ended.exit} before the benchmark had ended.{advice}"
