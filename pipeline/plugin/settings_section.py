"""Handles the requests of the plugin's section in DSH's settings."""

import threading
from functools import cache

from pipeline.notices import plugin as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.plugin.context import PluginContext, PluginRequest
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock


class StatisticsRequest(PluginRequest, tag="figures"):
    """Reports the tiers' sizes and the last sweep."""

    def handle_request(self, context: PluginContext) -> object:
        """Return a localized [label, value] pair for each statistic."""
        from pipeline.reports.status import build_status

        status = build_status(context.store)
        lines = [
            notices.COLD_FIGURE(n=status.cold.sessions, bytes=status.cold.size),
            notices.DISK_FIGURE(used=status.disk.used_bytes, saved=max(status.disk.saved_bytes, 0)),
            notices.LIVE_FIGURE(n=status.live.sessions, bytes=status.live.size),
            notices.SWEPT_FIGURE(time=clock.format_local_minute(status.last_sweep.at)) if status.last_sweep else None,
        ]
        warnings = [
            notices.SWEEP_FAILED() if status.last_sweep and status.last_sweep.errors else None,
            notices.IN_DRY_RUN() if status.dry_run else None,
            None if status.schedule else notices.NOT_SCHEDULED(),
        ]
        context.notices += filter(None, warnings)
        return [context.format_notice(line).split("\t") for line in lines if line]


class PageRequest(PluginRequest, tag="page"):
    """Starts the web page's server, unless this process already runs it."""

    def handle_request(self, context: PluginContext) -> object:
        """Return the page's URL. Raises InvalidInputError if the server's dependencies are not installed."""
        return _start_page_server(context.options.home, context.options.cold, context.options.policy)


@cache
def _start_page_server(home: str | None, cold: str | None, policy: str | None) -> str:
    try:
        from pipeline.web.server import Server
    except ModuleNotFoundError as error:
        raise InvalidInputError(notices.NO_PAGE(module=error.name)) from None

    server = Server(GlobalOptions(home, cold, policy), 0)
    threading.Thread(target=server.run, daemon=True).start()
    return server.url
