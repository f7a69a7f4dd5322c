"""Serves optuna-dashboard on a storage."""

import re
from collections.abc import Iterable
from contextlib import closing
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.storages import RDBStorage

from cltune.errors import OptionError
from cltune.store.location import Location
from cltune.store.optuna_studies import optuna_storage, present_id, stop_running_trials
from cltune.store.queries import Store


class _Server(ThreadingMixIn, WSGIServer):  # with `run_server`, one idle connection would block the rest
    daemon_threads = True


def serve(location: Location, host: str, port: int) -> None:
    with closing(Store(location, create=False)) as store, optuna_storage(store) as storage:
        for study in () if store.read_only else store.latest_studies():
            if not store.coordinator(study.name):  # it was killed
                stop_running_trials(storage, store.revisions(study.name))
        try:
            server = make_server(host, port, _following_moves(storage), _Server)
        except OSError as error:
            raise OptionError("--port", f"cannot listen on {host}:{port}: {error.strerror}.") from None
        with server:
            print(f"Listening on http://{host}:{port}/", flush=True)
            server.serve_forever()


def _following_moves(storage: RDBStorage) -> WSGIApplication:
    """A page that is open when its study is archived or renamed goes on showing it, under its new name."""
    dashboard = optuna_dashboard.wsgi(storage)

    def application(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        request["PATH_INFO"] = re.sub(
            r"(?<=^/api/studies/)\d{1,9}\b",
            lambda found: str(present_id(storage, int(found[0]))),
            request["PATH_INFO"],
        )
        return dashboard(request, respond)

    return application
