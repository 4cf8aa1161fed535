"""Convert MATLAB and Keras files in a process of their own.

Their readers are C code that a damaged file can crash, hang or make take all the memory: one wrong byte in a `.mat`
file is enough for a segmentation fault in scipy.
"""

import os
import subprocess
import sys
from importlib import import_module

from closedloop.errors import ScenarioError, shorten

CONVERTERS = {
    ".mat": ("matlab", "to_onnx"),
    ".h5": ("keras", "h5_to_onnx"),
    ".hdf5": ("keras", "h5_to_onnx"),
    ".keras": ("keras", "archive_to_onnx"),
}
MAX_SECONDS = 30
_MAX_MEMORY = 1 << 30
_REFUSED = 2


def to_onnx(content: bytes, suffix: str) -> bytes:
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, suffix]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(command, input=content, capture_output=True, env=environment, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise ScenarioError(
            f"it was not read within {MAX_SECONDS} s, and so is likely damaged. Save it again."
        ) from None
    if done.returncode == _REFUSED:
        raise ScenarioError(done.stdout.decode())
    if done.returncode:
        raise ScenarioError("its reader crashed, and so it is likely damaged. Save it again.")
    return done.stdout


def convert(content: bytes, suffix: str) -> bytes:
    module, function = CONVERTERS[suffix]
    converter = getattr(import_module(f"verifier.read.networks.{module}"), function)
    try:
        return converter(content)
    except ScenarioError:
        raise
    except Exception as error:  # the libraries raise every kind
        problem = f"`{error.args[0]}` is missing" if type(error) is KeyError else str(error) or type(error).__name__
        raise ScenarioError(f"it is not a {suffix} network that can be read: {shorten(problem, 200)}.") from None


def _main() -> None:
    import psutil

    if hasattr(process := psutil.Process(), "rlimit"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        most = process.memory_info().vms + _MAX_MEMORY
        process.rlimit(psutil.RLIMIT_AS, (most if limit == psutil.RLIM_INFINITY else min(most, limit),) * 2)
    try:
        sys.stdout.buffer.write(convert(sys.stdin.buffer.read(), sys.argv[1]))
    except ScenarioError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main()
