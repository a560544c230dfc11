"""When a file last changed. Unlike the modification time, no copying or unpacking sets that back."""

from __future__ import annotations

import sys
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _FILE_BASIC_INFO = 0
    _NANOSECONDS_PER_TICK = 100
    _TICKS_BEFORE_1970 = 116_444_736_000_000_000

    class _BasicInfo(ctypes.Structure):
        _fields_ = [
            ("CreationTime", wintypes.LARGE_INTEGER),
            ("LastAccessTime", wintypes.LARGE_INTEGER),
            ("LastWriteTime", wintypes.LARGE_INTEGER),
            ("ChangeTime", wintypes.LARGE_INTEGER),
            ("FileAttributes", wintypes.DWORD),
        ]

    _get_information = ctypes.WinDLL("kernel32").GetFileInformationByHandleEx
    _get_information.argtypes = (wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD)

    def change_time_ns(path: Path) -> int:
        """On Windows `st_ctime` is when the file was made, so the file system is asked directly."""
        information = _BasicInfo()
        try:
            with path.open("rb", buffering=0) as file:
                handle = msvcrt.get_osfhandle(file.fileno())
                _get_information(handle, _FILE_BASIC_INFO, ctypes.byref(information), ctypes.sizeof(information))
        except PermissionError:  # a folder, or a file that another program has locked
            pass
        if not information.ChangeTime:  # FAT keeps none
            return path.stat().st_mtime_ns
        return (information.ChangeTime - _TICKS_BEFORE_1970) * _NANOSECONDS_PER_TICK

else:

    def change_time_ns(path: Path) -> int:
        return path.stat().st_ctime_ns
