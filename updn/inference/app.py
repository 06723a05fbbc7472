"""A local server: a page to ask about a photo and see the attention, and `POST /answer` for programs."""

import importlib.util
import logging
import socket
import threading
from typing import TYPE_CHECKING

from updn.errors import UpdnError, brief
from updn.inference.loading import open_model
from updn.options import AppOptions, takes

if TYPE_CHECKING:
    from starlette.applications import Starlette

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
_PORTS = range(7860, 7960)


class App:
    """A running server, at `local_url` until it is closed."""

    def __init__(self, routes: "Starlette", listener: socket.socket):
        import uvicorn

        self.local_url = f"http://{HOST}:{listener.getsockname()[1]}/"
        self._server = uvicorn.Server(uvicorn.Config(routes, log_config=None, timeout_graceful_shutdown=5))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, only a wait that ends lets Ctrl-C through.

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()


@takes(AppOptions)
def launch_app(options: AppOptions) -> App:
    """Serve on this computer alone: until Ctrl-C or, with `block=False`, in the background."""
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise UpdnError('The app needs Starlette and Uvicorn. In a clone of updn, run: pip install ".[app]"')
    from updn.inference.server import Service

    service = Service(open_model(options), options.min_confidence)
    app = App(service.routes(), _listen(options.port))
    logger.info("Open %s, or POST to %sanswer. Ctrl-C stops the app.", app.local_url, app.local_url)
    if options.block:
        try:
            app.wait()
        except KeyboardInterrupt:
            app.close()
    return app


def _listen(port: int | None) -> socket.socket:
    for number in _PORTS if port is None else [port]:
        try:
            return socket.create_server((HOST, number))
        except (OSError, OverflowError) as error:
            reason = brief(error)
    raise UpdnError(f"Could not start the app ({reason}). Try another --port.")
