"""The address and the credentials of an MQTT broker."""

import os
import secrets
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from node_core.config.files import read_text
from node_core.errors import BadInput

HANDSHAKE_TIMEOUT = 5.0  # seconds, for a client's first connection
KEEPALIVE_SECONDS = 10
MAX_PAYLOAD_BYTES = 64 << 10  # of telemetry and heartbeats, which are split; brokers limit the packet size
NO_CONNACK_MESSAGE = "the connection got no CONNACK; does it require TLS (mqtts://) or a password?"

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MAX_PASSWORD_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Broker:
    """A broker's address. Neither `str` nor `repr` shows the password.

    Attributes
    ----------
    tls
        Whether to connect with TLS.
    ca_file
        The certificates to trust for TLS. The default is the system's.
    """

    host: str
    port: int = 1883
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None

    @staticmethod
    def parse(url: "str | Broker") -> "Broker":
        """Parse mqtt[s]://[user@]host[:port]. A `Broker` is returned unchanged.

        The password comes from LOSSYLOOP_PASSWORD or LOSSYLOOP_PASSWORD_FILE, and the CA file from
        LOSSYLOOP_CA_FILE.

        Raises
        ------
        BadInput
            If `url` is invalid or contains a password. The message never repeats `url`.
        """
        if isinstance(url, Broker):
            return url
        url = url.strip() if "://" in url else f"mqtt://{url.strip()}"
        if ":" in url.partition("://")[2].rpartition("@")[0]:
            raise BadInput(
                "a password in the broker's URL would show in the process list; "
                "write mqtt://user@host and set LOSSYLOOP_PASSWORD or LOSSYLOOP_PASSWORD_FILE"
            )
        try:
            parts = urlsplit(url)
            port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            if (
                not (parts.hostname and port)
                or parts.scheme not in _DEFAULT_PORTS
                or parts.path.strip("/")
                or parts.query
            ):
                raise ValueError
            parts.hostname.encode("idna")
        except (ValueError, KeyError):
            raise BadInput(
                "invalid broker URL: expected mqtt://host:1883 or mqtts://user@host:8883"
            ) from None
        password = os.environ.get("LOSSYLOOP_PASSWORD")
        if not password and (file := os.environ.get("LOSSYLOOP_PASSWORD_FILE")):
            password = read_text(Path(file), _MAX_PASSWORD_FILE_BYTES).rstrip("\r\n")
        return Broker(
            parts.hostname,
            port,
            parts.scheme == "mqtts",
            unquote(parts.username) if parts.username else None,
            password or None,
            os.environ.get("LOSSYLOOP_CA_FILE") or None,
        )

    def __str__(self) -> str:
        """Return the URL, without the password."""
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        scheme = "mqtts" if self.tls else "mqtt"
        return f"{scheme}://{user}{host}:{self.port}"

    def get_environment(self) -> dict[str, str]:
        """Return the environment variables with which a child process parses `str(self)` to this broker."""
        return {
            "LOSSYLOOP_PASSWORD": self.password or "",
            "LOSSYLOOP_PASSWORD_FILE": "",
            "LOSSYLOOP_CA_FILE": self.ca_file or "",
        }

    def create_tls_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the broker's certificate and host name, or None without TLS."""
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.tls else None
        except OSError as error:
            raise BadInput(f"cannot use {self.ca_file} as the CA file: {error.strerror}") from None

    def create_connection_error(self, error: BaseException) -> BadInput:
        """Return the error for a first connection that failed with the socket or TLS exception `error`."""
        if isinstance(error, ssl.SSLError):
            cause = getattr(error, "verify_message", None) or error.reason
            return BadInput(f"no TLS connection to {self}: {cause}; see LOSSYLOOP_CA_FILE")
        cause = "connection refused" if isinstance(error, ConnectionRefusedError) else str(error)
        return BadInput(f"no MQTT broker answers at {self}: {cause or 'no reply'}")

    def create_login_error(self, connack_code: object) -> BadInput:
        """Return the error for a CONNACK with the failure code `connack_code`."""
        return BadInput(
            f"the broker at {self} refused the connection ({connack_code}); "
            "give the user name in the URL, and the password in LOSSYLOOP_PASSWORD"
        )


def create_client_id() -> str:
    """Return a random client identifier, within the 23 characters that every broker accepts."""
    return f"ll{secrets.token_hex(10)}"
