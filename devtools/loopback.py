"""Run a command in a network namespace of its own, which holds nothing but loopback.

LSL looks for streams by broadcast on every interface, and no setting confines it reliably. So
whatever opens a stream is started as: python devtools/loopback.py COMMAND...
"""

import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

# The command is the first process of a namespace too, so nothing that it starts outlives it.
_UNSHARE = ["unshare", "--net", "--map-root-user", "--pid", "--kill-child"]
_CONFIG = (
    "[multicast]\nResolveScope = machine\n[lab]\nKnownPeers = {127.0.0.1}\n[log]\nlevel = -3\n"
)
_SET_FLAGS, _UP = 0x8914, 0x1
_INSIDE = "--inside"


def wrap_command(*command: object) -> list[str]:
    return [*_UNSHARE, sys.executable, __file__, _INSIDE, *map(str, command)]


@cache
def get_skip_reason() -> str:
    """Return why no namespace can be created here, or an empty string."""
    if not shutil.which("unshare"):
        return "LSL runs only in a network namespace, and this system has no `unshare`"
    probe = subprocess.run(wrap_command("true"), capture_output=True, text=True)
    return f"no network namespace for LSL: {probe.stderr.strip()}" if probe.returncode else ""


def _run_inside(command: list[str]) -> int:
    import fcntl

    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "lsl_api.cfg")
        config.write_text(_CONFIG)
        # The repository root lets a script import this module.
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])])
        environment = {"LSLAPICFG": str(config), "PYTHONPATH": os.pathsep.join(paths)}
        return subprocess.call(command, env=os.environ | environment)


def require_isolation() -> None:
    """Stop unless this process was started through `wrap_command`."""
    if os.getppid() != 1 or "LSLAPICFG" not in os.environ or _has_routes():
        sys.exit("This opens LSL streams, so it must be started through loopback.py.")


def _has_routes() -> bool:
    return len(Path("/proc/net/route").read_text().splitlines()) > 1


if __name__ == "__main__":
    if sys.argv[1] == _INSIDE:
        sys.exit(_run_inside(sys.argv[2:]))
    sys.exit(get_skip_reason() or subprocess.call(wrap_command(*sys.argv[1:])))
