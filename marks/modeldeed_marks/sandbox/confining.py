"""What a child gives up before it opens a model. None of it can be taken back."""

import resource
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_SYSTEM = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/share/zoneinfo", "/sys/devices/system/cpu", "/proc/self")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/proc/cpuinfo", "/proc/meminfo", "/dev/urandom")


def has_landlock() -> bool:
    if sys.platform != "linux":
        return False
    from py_landlock import LandlockError, get_abi_version

    with suppress(LandlockError):
        return get_abi_version() > 0
    return False


def confine(paths: Sequence[str], memory: int) -> None:
    """Read only these files, list only these folders, write nothing, and allocate at most `memory` bytes."""
    sys.dont_write_bytecode = True
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 0}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = memory
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard),) * 2)
    if has_landlock():
        from py_landlock import AccessFs, Landlock

        # What the rules do not allow is refused, TCP and signals included, as far as the kernel can.
        rules = Landlock(strict=False).allow_read(*filter(Path.is_dir, _software()))
        for path in filter(Path.exists, map(Path, (*paths, *_SYSTEM_FILES))):
            rules.add_path_rule(path, access=AccessFs.READ_DIR if path.is_dir() else AccessFs.READ_FILE)
        rules.apply()


def _software() -> set[Path]:
    """Libraries import their parts late. The whole import path will not do: it can hold a user's own folders."""
    installed = (entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages"))
    python = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib"))
    return {*map(Path, (*_SYSTEM, *installed, *python)), Path(sys.base_prefix, "lib")}
