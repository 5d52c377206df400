"""A base image made with debootstrap, for machines that reach Debian's packages and no image registry.

`python tests/compose/base_image.py` makes it and prints its name.
"""

import hashlib
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from ast import literal_eval
from pathlib import Path

DEBOOTSTRAP = shutil.which("debootstrap", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
_CA_PATH = "/etc/host-ca.pem"


def get_base_image_skip_reason():
    if not os.environ.get("LOSSYLOOP_TEST_BASE") and not (DEBOOTSTRAP and os.geteuid() == 0):
        return "set LOSSYLOOP_TEST_BASE=debian:bookworm-slim, or run as root with debootstrap installed"
    return None


def ensure_base_image():
    """Return LOSSYLOOP_TEST_BASE, or else the name of an image that is built once and cached."""
    if name := os.environ.get("LOSSYLOOP_TEST_BASE"):
        return name
    files = _read_host_settings()
    name = f"lossyloop-test-base:{hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"
    if subprocess.run(["docker", "image", "inspect", name], capture_output=True).returncode:
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = Path(temporary_directory, "root")
            _get_output(DEBOOTSTRAP, "--variant=minbase", "bookworm", root, *_find_debian_mirror())
            for package in root.glob("var/cache/apt/archives/*.deb"):
                package.unlink()
            for path, text in files.items():
                (root / path.lstrip("/")).write_text(text)
            (root / "usr/sbin/policy-rc.d").chmod(0o755)
            _get_output("tar", "-C", root, "-cf", f"{root}.tar", ".")
            _get_output("docker", "import", f"{root}.tar", name)
    return name


def _get_output(*command):
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout[-2000:] + completed.stderr[-2000:]
    return completed.stdout


def _find_debian_mirror():
    """Return a list with the URL of the host's Debian mirror, or an empty list."""
    query = "--format", "$(REPO_URI)", "Label: Debian", "Codename: bookworm"
    return _get_output("apt-get", "indextargets", *query).split()[:1]


def _read_host_settings():
    """Return the content, by path, of the files that give a container the host's apt and pip settings."""
    apt = [
        line
        for line in _get_output("apt-config", "dump").splitlines()
        if line.lower().startswith(("acquire::check", "acquire::http"))
    ]
    pip = {"cert": ssl.get_default_verify_paths().cafile}
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    for line in sorted(
        listing.stdout.splitlines(), reverse=True
    ):  # the environment's come last, and take precedence
        key, _, value = line.partition("=")
        if (key := key.rpartition(".")[2]) in ("cert", "index-url", "proxy", "trusted-host"):
            pip[key] = literal_eval(value)
    certificates = Path(pip["cert"]).read_text()
    pip["cert"] = _CA_PATH
    return {
        _CA_PATH: certificates,
        "/etc/pip.conf": "[global]\n" + "".join(f"{key} = {value}\n" for key, value in pip.items()),
        "/etc/apt/apt.conf.d/99host": "\n".join([*apt, f'Acquire::https::CaInfo "{_CA_PATH}";\n']),
        # As in Debian's own images: installing a package starts no service, and skips fsync.
        "/usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",
        "/etc/dpkg/dpkg.cfg.d/unsafe-io": "force-unsafe-io\n",
    }


if __name__ == "__main__":
    sys.exit(get_base_image_skip_reason() or print(ensure_base_image()))
