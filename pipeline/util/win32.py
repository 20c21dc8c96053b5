"""Wraps the Win32 calls that Python does not expose. Import this module only on Windows."""

import ctypes
import msvcrt
import os
import sys
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR, LPVOID, LPWSTR
from functools import cache
from typing import Any

assert sys.platform == "win32"

ACCESS_DENIED, SHARING_VIOLATION, LOCK_VIOLATION, DIRECTORY_NOT_EMPTY = 5, 32, 33, 145
_FILE_NOT_FOUND = 2

_GENERIC_READ, _GENERIC_WRITE, _SYNCHRONIZE = 0x8000_0000, 0x4000_0000, 0x10_0000
_SHARE_READ_WRITE_DELETE, _OPEN_EXISTING, _BACKUP_SEMANTICS = 7, 3, 0x200_0000
_REPLACE_EXISTING, _WRITE_THROUGH = 1, 8
_TOKEN_QUERY, _TOKEN_USER = 8, 1
_VIRTUAL_TERMINAL_PROCESSING = 4
_DRIVE_REMOTE = 4
_INVALID_HANDLE = HANDLE(-1).value

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)


def _declare_function(function: Any, result_type: Any, *argument_types: Any) -> Any:
    function.restype, function.argtypes = result_type, argument_types
    return function


_CloseHandle = _declare_function(_kernel32.CloseHandle, BOOL, HANDLE)
_CreateDirectory = _declare_function(_kernel32.CreateDirectoryW, BOOL, LPCWSTR, LPVOID)
_CreateFile = _declare_function(_kernel32.CreateFileW, HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_CreateSemaphore = _declare_function(_kernel32.CreateSemaphoreW, HANDLE, LPVOID, LONG, LONG, LPCWSTR)
_FlushFileBuffers = _declare_function(_kernel32.FlushFileBuffers, BOOL, HANDLE)
_GetConsoleMode = _declare_function(_kernel32.GetConsoleMode, BOOL, HANDLE, LPVOID)
_GetDriveType = _declare_function(_kernel32.GetDriveTypeW, DWORD, LPCWSTR)
_MoveFileEx = _declare_function(_kernel32.MoveFileExW, BOOL, LPCWSTR, LPCWSTR, DWORD)
_OpenSemaphore = _declare_function(_kernel32.OpenSemaphoreW, HANDLE, DWORD, BOOL, LPCWSTR)
_ProcessIdToSessionId = _declare_function(_kernel32.ProcessIdToSessionId, BOOL, DWORD, LPVOID)
_ReleaseSemaphore = _declare_function(_kernel32.ReleaseSemaphore, BOOL, HANDLE, LONG, LPVOID)
_SetConsoleMode = _declare_function(_kernel32.SetConsoleMode, BOOL, HANDLE, DWORD)
_WaitForSingleObject = _declare_function(_kernel32.WaitForSingleObject, DWORD, HANDLE, DWORD)
_OpenProcessToken = _declare_function(_advapi32.OpenProcessToken, BOOL, HANDLE, DWORD, LPVOID)
_GetTokenInformation = _declare_function(_advapi32.GetTokenInformation, BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_SidToText = _declare_function(_advapi32.ConvertSidToStringSidW, BOOL, LPVOID, LPVOID)
_DescriptorFromText = _declare_function(
    _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW, BOOL, LPCWSTR, DWORD, LPVOID, LPVOID
)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("inherit_handle", BOOL))


def _require_success(succeeded: object, path: str | None = None, other_path: str | None = None) -> None:
    if not succeeded:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code).strip().rstrip(".。"), path, code, other_path)


def move_file(source: str, target: str, *, replacing: bool) -> None:
    """Rename `source` to `target`, and return once the rename is on disk. `replacing` allows an existing target."""
    _require_success(
        _MoveFileEx(source, target, _WRITE_THROUGH | (_REPLACE_EXISTING if replacing else 0)), source, target
    )


def _open_handle(path: str, access: int, flags: int) -> int:
    handle: int = _CreateFile(path, access, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, flags, None)
    _require_success(handle != _INVALID_HANDLE, path)
    return handle


def open_shared(path: str) -> int:
    """Return a read-only descriptor that, unlike Python's, lets other processes rename or delete the file."""
    return msvcrt.open_osfhandle(_open_handle(path, _GENERIC_READ, 0), os.O_RDONLY | os.O_NOINHERIT)


def flush_directory(path: str) -> None:
    """Flush the entries of the directory `path` to disk."""
    handle = _open_handle(path, _GENERIC_WRITE, _BACKUP_SEMANTICS)
    try:
        _require_success(_FlushFileBuffers(handle), path)
    finally:
        _CloseHandle(handle)


def is_remote_drive(drive: str) -> bool:
    """Return whether `drive`, such as `Z:`, is mapped to a network share."""
    return bool(_GetDriveType(drive + "\\") == _DRIVE_REMOTE)


def get_user_sid() -> str:
    """Return the security identifier of this process's user, as a string."""
    token, user, size, text = HANDLE(), (LPVOID * 32)(), DWORD(), LPWSTR()
    _require_success(_OpenProcessToken(HANDLE(-1), _TOKEN_QUERY, byref(token)))
    try:
        _require_success(_GetTokenInformation(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(size)))
    finally:
        _CloseHandle(token)
    _require_success(_SidToText(user[0], byref(text)))
    return str(text.value)


@cache
def _build_private_attributes() -> _SecurityAttributes:
    # Python's mode 0o700 grants access to the system, the administrators and the owner.
    # The administrators own what an elevated run creates, so the user is listed too.
    trustees = ("SY", "BA", "OW", get_user_sid())
    entries = "".join(f"(A;OICI;FA;;;{trustee})" for trustee in trustees)
    descriptor = LPVOID()
    _require_success(_DescriptorFromText(f"D:P{entries}", 1, byref(descriptor), None))
    return _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)


def make_private_directory(path: str) -> None:
    """Create a directory that only the user, the administrators and the system can access."""
    _require_success(_CreateDirectory(path, byref(_build_private_attributes())), path)


def semaphore_exists(name: str) -> bool:
    """Return whether the semaphore `name` exists, even if access to it is denied."""
    if handle := _OpenSemaphore(_SYNCHRONIZE, False, name):
        _CloseHandle(handle)
        return True
    _require_success(ctypes.get_last_error() in (_FILE_NOT_FOUND, ACCESS_DENIED))
    return ctypes.get_last_error() == ACCESS_DENIED


def acquire_semaphore(name: str) -> int | None:
    """Acquire the semaphore `name` and return its handle, or None if another process holds it.

    A semaphore of an elevated process cannot be opened, and counts as held.
    """
    handle: int | None = _CreateSemaphore(None, 1, 1, name)
    _require_success(handle or ctypes.get_last_error() == ACCESS_DENIED)
    if handle and _WaitForSingleObject(handle, 0) != 0:
        _CloseHandle(handle)
        return None
    return handle


def release_semaphore(handle: int) -> None:
    """Release and close a `handle` from `acquire_semaphore`."""
    _ReleaseSemaphore(handle, 1, None)
    _CloseHandle(handle)


def get_logon_session(pid: int) -> int | None:
    """Return the id of the Windows session that runs process `pid`, or None if it cannot be read."""
    session = DWORD()
    return session.value if _ProcessIdToSessionId(pid, byref(session)) else None


def get_console_mode(descriptor: int) -> int | None:
    """Return the console mode flags of `descriptor`, or None if it is not a console."""
    mode = DWORD()
    return mode.value if _GetConsoleMode(msvcrt.get_osfhandle(descriptor), byref(mode)) else None


def enable_escape_sequences(descriptor: int) -> bool:
    """Enable ANSI escape sequences on the console `descriptor`, and return whether that succeeded."""
    mode = get_console_mode(descriptor)
    handle = msvcrt.get_osfhandle(descriptor)
    return mode is not None and bool(_SetConsoleMode(handle, mode | _VIRTUAL_TERMINAL_PROCESSING))
