"""SPHERE files that are compressed with shorten.

A few corrupt bytes can make the decoder allocate gigabytes, so it runs in a subprocess with a memory limit.
"""

import resource
import subprocess
import sys

_BASE_MEMORY_BYTES = 256 << 20
_MEMORY_PER_INPUT_BYTE = 1024  # Speech needs about 60.


def decode_shorten(sphere: bytes) -> bytes:
    """Convert the content of a SPHERE file to that of a WAV file, or raise ValueError with the cause."""
    process = subprocess.run([sys.executable, "-P", __file__], input=sphere, capture_output=True, check=False)
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(last_line or "its decoder was killed")
    return process.stdout


def _decode_stdin() -> None:
    import desphere

    sphere = sys.stdin.buffer.read()
    memory_limit = _BASE_MEMORY_BYTES + _MEMORY_PER_INPUT_BYTE * len(sphere)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux" and not 0 <= soft_limit < memory_limit:
        resource.setrlimit(resource.RLIMIT_AS, (memory_limit, hard_limit))
    try:
        sys.stdout.buffer.write(desphere.transcode_bytes(sphere))
    except desphere.DesphereError as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit("decompressing it exceeds the memory limit")


if __name__ == "__main__":
    _decode_stdin()
