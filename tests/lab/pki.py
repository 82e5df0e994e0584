"""A certificate authority for one lab."""

import secrets
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.lab.programs import program


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, directory):
        self.directory = directory
        self.certificate, self.key = self._make(
            "/CN=lab", ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"]
        )

    def issue(self, name, *, group=None, addresses=("127.0.0.1",)):
        """A certificate that serves for `localhost` and the addresses, and logs in as the user `name`."""
        names = ",".join(["DNS:localhost", *(f"IP:{address}" for address in addresses)])
        subject = f"/CN={name}" + (f"/O={group}" if group else "")
        extensions = [f"subjectAltName={names}", "extendedKeyUsage=serverAuth,clientAuth"]
        return self._make(subject, extensions, "-CA", self.certificate, "-CAkey", self.key)

    def context(self, pair=None):
        """A client's TLS settings."""
        context = ssl.create_default_context(cafile=self.certificate)
        if pair:
            context.load_cert_chain(*pair)
        return context

    def _make(self, subject, extensions, *signer):
        stem = self.directory / secrets.token_hex(4)
        pair = KeyPair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        command = [program("openssl"), "req", "-x509", "-config", "/dev/null", "-noenc", "-days", "365"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", subject, *signer]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run([*command, "-out", pair.certificate, "-keyout", pair.key], check=True, capture_output=True)
        return pair
