"""Live per-key state from event streams.

`start` runs the server that comes with this package, and `Client` reads from any node.
"""

from . import errors
from ._async_client import AsyncClient
from ._client import Client
from ._node import Node, start
from ._replay import replay
from ._values import Entry, Location, Posted, Removal, WatchStatus, Window
from .errors import Error

__all__ = [
    "AsyncClient",
    "Client",
    "Entry",
    "Error",
    "Location",
    "Node",
    "Posted",
    "Removal",
    "WatchStatus",
    "Window",
    "errors",
    "replay",
    "start",
]
