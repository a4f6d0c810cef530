"""What a job's new interpreter runs. Usage: python -m benchloom.tasks.worker.interpreter SCRATCH RANK"""

import gc
import pickle
import sys
import traceback

from benchloom.tasks.worker.job_files import JobFiles
from benchloom.tasks.worker.signals import note_signals


def main(files: JobFiles) -> int:
    """Call the job's function, and leave its result. An error's words take the result's place."""
    note_signals(files.stack)
    try:
        call = files.call.read_bytes()
        files.call.unlink()  # It has the step's variables, which may be secret.
        result, code = pickle.loads(call)(), 0
    except KeyboardInterrupt:
        result, code = "it was interrupted.", 130
    except Exception as error:
        traceback.print_exc()
        result, code = f"{type(error).__name__}: {error}", 1
    files.result.write_bytes(pickle.dumps(result))
    gc.freeze()  # Or leaving would spend half a second on collecting torch's modules, while the node waits.
    return code


if __name__ == "__main__":
    _, scratch, rank = sys.argv
    del sys.argv[1:]  # A benchmark may parse the command line.
    sys.exit(main(JobFiles(scratch, int(rank))))
