"""Where a robot is, and how to open a socket to it."""

import re
from pathlib import Path
from typing import NamedTuple

import zmq

from surefoot.errors import InputError
from surefoot.runtime.link import keys
from surefoot.runtime.link.protocol import DEFAULT_PORT, new_socket

LOCAL_HOST = "127.0.0.1"
MAX_REPLY_BYTES = 16 << 20
_FORM = re.compile(r"(?P<host>\[[0-9a-f:.]+(%[\w.-]+)?\]|[a-z0-9][a-z0-9_.-]*)?(:(?P<port>[0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int  # the robot's link.port

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`HOST`, `HOST:PORT` or `:PORT`. No host means this computer."""
        match = _FORM.fullmatch(text.strip().lower().removeprefix("tcp://"))
        if not match or not 1024 <= (port := int(match["port"] or DEFAULT_PORT)) <= 65534:
            raise InputError(
                f"'{text:.80}' is not an address; expected HOST or HOST:PORT, with a port from 1024 to 65534 "
                "and an IPv6 host in brackets"
            )
        host = match["host"]
        return cls(LOCAL_HOST if host in (None, "localhost", "[::1]") else host, port)

    @property
    def local(self) -> bool:
        return self.host == LOCAL_HOST

    @property
    def endpoint(self) -> str:
        """Where the link listens for this computer: other computers use the next port."""
        return f"{self.host}:{self.port + (not self.local)}"

    def __str__(self) -> str:
        return self.host if self.port == DEFAULT_PORT else f"{self.host}:{self.port}"

    def pairing(self, folder: Path) -> keys.Pairing | None:
        """The keys for this robot; one on this computer needs none. Those of a host serve for all its ports."""
        if self.local:
            return None
        station = keys.load(folder, keys.StationKeys)
        robots = station.robots if station else {}
        if pairing := robots.get(str(self)) or robots.get(self.host):
            return pairing
        raise InputError(
            f"this computer is not paired with {self}; run `surefoot keys pair NAME` on the robot"
            + (f" (it is paired with: {', '.join(robots)})" if robots else "")
        )

    def connect(self, context: zmq.Context, pairing: keys.Pairing | None) -> zmq.Socket:
        socket = new_socket(context, zmq.DEALER)
        socket.setsockopt(zmq.IMMEDIATE, 1)  # nothing is queued for a robot that is not there
        socket.setsockopt(zmq.MAXMSGSIZE, MAX_REPLY_BYTES)
        socket.setsockopt(zmq.IPV6, self.host.startswith("["))
        socket.setsockopt(zmq.RECONNECT_IVL_MAX, 400)
        if pairing:
            socket.setsockopt(zmq.CURVE_SERVERKEY, pairing.robot)
            socket.setsockopt(zmq.CURVE_SECRETKEY, pairing.secret)
            socket.setsockopt(zmq.CURVE_PUBLICKEY, keys.public_of(pairing.secret))
        socket.connect(f"tcp://{self.host}:{self.port + (pairing is not None)}")
        return socket
