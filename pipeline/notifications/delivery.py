"""Delivers notifications to the desktop and to notifyUrls, and requests heartbeatUrl."""

import logging
import os
import shutil
import string
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes, urlsplit

from pipeline.batch.model import NotifyResult
from pipeline.notices.errors import describe_extra_installation
from pipeline.policy.model import Policy
from pipeline.util import subprocesses
from pipeline.util.diagnostics import log_suppressed

TITLE = "coldstore"
_TIMEOUT_SECONDS = 10


def send_heartbeat(url: str) -> str | None:
    """Request `url`. Return None on success, or an error message that omits the URL, which may hold a secret."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    try:
        address = urlsplit(url)
        credentials, _, host = address.netloc.rpartition("@")
        request = Request(
            quote(address._replace(netloc=host).geturl(), safe=string.punctuation), headers={"User-Agent": TITLE}
        )
        if credentials:
            request.add_unredirected_header(
                "Authorization", "Basic " + b64encode(unquote_to_bytes(credentials)).decode()
            )
        urlopen(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        return f"heartbeatUrl answered with status {error.code}."
    except (OSError, ValueError, HTTPException):
        return "heartbeatUrl could not be reached."
    return None


def send_notification(policy: Policy, text: str) -> NotifyResult:
    """Send `text` to the desktop and each of notifyUrls if notifyOnSweep is set.

    Failures are returned in the result, not raised.
    """
    result = NotifyResult([], [])
    if policy.notify_on_sweep:
        _send_to_desktop(text, result)
        _send_to_urls(policy.notify_urls, text, result)
    return result


def _send_to_desktop(text: str, result: NotifyResult) -> None:
    try:
        if show_notification(TITLE, text):
            result.sent.append("desktop")
    except DesktopNotificationError as error:
        result.errors.append(f"{error} did not show the notification.")


def _send_to_urls(urls: list[str], text: str, result: NotifyResult) -> None:
    if not urls:
        return
    try:
        import apprise
    except ImportError:
        result.errors.append(f'notifyUrls needs the "notify" extra. {describe_extra_installation("notify")}')
        return
    # Apprise's log lines and exceptions quote the URLs, which may hold secrets.
    logging.getLogger("apprise").disabled = True
    for number, url in enumerate(urls, 1):
        try:
            sender = apprise.Apprise()
            delivered = sender.add(url) and sender.notify(title=TITLE, body=text)
        except Exception as error:
            log_suppressed(error)
            delivered = False
        if delivered:
            result.sent.append(f"notifyUrls entry {number}")
        else:
            result.errors.append(f"notifyUrls entry {number} did not take the notification.")


_DESKTOP_TIMEOUT_SECONDS = 20
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
# Windows shows toasts only for registered applications, so this one uses PowerShell's application id.
_POWERSHELL = r"""
$ErrorActionPreference = 'Stop';
$toasts = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime];
$content = $toasts::GetTemplateContent([Windows.UI.Notifications.ToastTemplateType]::ToastText02);
$lines = $content.GetElementsByTagName('text');
$lines.Item(0).InnerText = $env:TOAST_TITLE;
$lines.Item(1).InnerText = $env:TOAST_TEXT;
$program = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe';
$toasts::CreateToastNotifier($program).Show([Windows.UI.Notifications.ToastNotification]::new($content))
"""


class DesktopNotificationError(Exception):
    """Reports that the notification program failed. The argument is the program's name."""


def build_notification_command(platform: str, title: str, text: str) -> tuple[list[str], dict[str, str]]:
    """Return the command line and environment variables that show `text` on `platform`.

    The text is passed separately from any script, so it is never interpreted as code.
    """
    if platform == "win32":
        command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", " ".join(_POWERSHELL.split())]
        return command, {"TOAST_TITLE": title, "TOAST_TEXT": text}
    if platform == "darwin":
        return ["osascript", *(part for line in _APPLESCRIPT for part in ("-e", line)), title, text], {}
    return ["notify-send", "--", title, text], {}


def show_notification(title: str, text: str) -> bool:
    """Show a notification, and return False if no desktop is available.

    Raise DesktopNotificationError if the program fails.
    """
    (name, *arguments), variables = build_notification_command(sys.platform, title, text)
    if not (program := shutil.which(name)):
        return False
    if sys.platform == "linux" and "DBUS_SESSION_BUS_ADDRESS" not in os.environ:
        # Cron does not set the address of the session bus.
        bus_path = Path(os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}"), "bus")
        if not bus_path.exists():
            return False
        variables["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={bus_path}"
    try:
        subprocesses.run_program(
            [program, *arguments], timeout=_DESKTOP_TIMEOUT_SECONDS, variables=variables
        ).check_returncode()
    except (OSError, subprocess.SubprocessError):
        raise DesktopNotificationError(name) from None
    return True
