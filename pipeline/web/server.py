"""Serves the page on loopback, only to clients that present its token."""

import logging
import secrets
import socket
from contextlib import suppress
from typing import Self

from flask import Flask, Response, current_app, request
from waitress.server import create_server
from werkzeug import Response as AnyResponse

from pipeline.policy.layers import GlobalOptions
from pipeline.web.context import build_blueprint
from pipeline.web.routes import ROUTES

HOST = "127.0.0.1"

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MAX_REQUEST_BYTES = 16 << 20


def _matches_secret(candidate: str | None, secret: str) -> bool:
    return secrets.compare_digest((candidate or "").encode(errors="replace"), secret.encode())


class Server:
    """The HTTP server of the page. It listens from construction on, and `url` contains the access token."""

    def __init__(self, options: GlobalOptions, port: int) -> None:
        listener = socket.create_server((HOST, port))
        port = listener.getsockname()[1]
        self._host = f"{HOST}:{port}"
        # Cookies ignore ports, so two pages on one machine need different names.
        self._cookie_name = f"coldstore-{port}"
        self._token, self._cookie = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._single_use_token = secrets.token_urlsafe(32)
        self.url = f"http://{self._host}/?token={self._token}"
        app = Flask(__name__)
        app.before_request(self._authorize_request)
        app.after_request(self._add_security_headers)
        app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
        app.register_blueprint(build_blueprint(options, ROUTES), url_prefix="/api")
        # A browser loads more files at once than there are threads, so the queue depth warning is noise.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            app,
            sockets=[listener],
            threads=8,
            max_request_body_size=_MAX_REQUEST_BYTES,
            # Only by reading ahead does the server notice that a browser has aborted a request.
            channel_request_lookahead=1,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def get_single_use_url(self) -> str:
        """Return a URL that is valid once, for the browser's command line, which other local users can read."""
        return f"http://{self._host}/?token={self._single_use_token}"

    def run(self) -> None:
        """Serve requests until the process is interrupted."""
        with suppress(KeyboardInterrupt):
            self._server.run()

    def _authorize_request(self) -> AnyResponse | None:
        """Return None for an authorized request, the login page for a valid token, or else a 403 response."""
        forbidden = Response("Open the URL that `coldstore ui` printed.\n", 403, mimetype="text/plain")
        origin = f"http://{self._host}"
        if request.headers.get("Host") != self._host or request.headers.get("Origin", origin) != origin:
            return forbidden
        if (request.method, request.path) == ("GET", "/") and (token := request.args.get("token")):
            if _matches_secret(token, self._single_use_token):
                self._single_use_token = secrets.token_urlsafe(32)
            elif not _matches_secret(token, self._token):
                return forbidden
            welcome = current_app.send_static_file("welcome.html")
            welcome.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="Strict")
            return welcome
        # A page on another port of this machine is the same site, so its requests carry the cookie too.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return forbidden
        return None if _matches_secret(request.cookies.get(self._cookie_name), self._cookie) else forbidden

    def _add_security_headers(self, response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        # Windows' registry can give scripts a type that a browser refuses to run.
        if request.path.endswith(".js") and response.status_code == 200:
            response.mimetype = "text/javascript"
        return response
