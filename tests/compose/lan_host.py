"""A second host on the Docker host's network segment: a network namespace behind a veth pair.

`python lan_host.py HOST PORT HEX` sends the bytes, and prints the response in hexadecimal.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys

IP = shutil.which("ip", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
_CONNECT_TIMEOUT_SECONDS = 5
_RESPONSE_TIMEOUT_SECONDS = 60
_UNREACHABLE = "unreachable"


def get_lan_skip_reason():
    return None if IP and os.geteuid() == 0 else "a network namespace needs root and iproute2"


def exchange_bytes(host, port, request):
    """Return all that the server sends until it closes the connection, or None if connecting fails."""
    try:
        connection = socket.create_connection((host, port), _CONNECT_TIMEOUT_SECONDS)
    except ConnectionResetError:
        return b""
    except OSError:
        return None
    response = b""
    with connection:
        connection.settimeout(_RESPONSE_TIMEOUT_SECONDS)
        try:
            connection.sendall(request)
            while chunk := connection.recv(1 << 16):
                response += chunk
        except (ConnectionResetError, BrokenPipeError):
            pass
    return response


class LanHost:
    """A context manager. The host routes every address through the Docker host, including 127.0.0.1."""

    def __init__(self):
        self._name = f"lan{secrets.token_hex(4)}"

    def __enter__(self):
        name, subnet = self._name, f"198.18.{secrets.randbelow(256)}"  # a range reserved for tests
        subprocess.run([IP, "netns", "add", name], check=True)
        try:
            for arguments in [
                f"link add {name} type veth peer name eth0 netns {name}",
                f"address add {subnet}.1/30 dev {name}",
                f"link set {name} up",
                f"-n {name} address add {subnet}.2/30 dev eth0",
                f"-n {name} link set eth0 up",
                f"-n {name} route add default via {subnet}.1",
            ]:
                subprocess.run([IP, *arguments.split()], check=True)
            self._run_command("sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        subprocess.run([IP, "netns", "delete", self._name], check=True)  # deletes the veth pair too

    def exchange_bytes(self, host, port, request):
        """Call `exchange_bytes` on this host."""
        output = self._run_command(sys.executable, __file__, host, str(port), request.hex()).strip()
        return None if output == _UNREACHABLE else bytes.fromhex(output)

    def _run_command(self, *command):
        return subprocess.check_output([IP, "netns", "exec", self._name, *command], text=True)


if __name__ == "__main__":
    result = exchange_bytes(sys.argv[1], int(sys.argv[2]), bytes.fromhex(sys.argv[3]))
    print(_UNREACHABLE if result is None else result.hex())
