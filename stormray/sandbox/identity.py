"""The keys, tokens and kubeconfigs of one sandbox. All are new on every start."""

import base64
import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

ADMIN = "admin"
CONTROLLER = "stormray"
KUBELET = "kubelet"
SCHEDULER = "kube-scheduler"
CONTROLLER_MANAGER = "kube-controller-manager"


class SandboxCredentials:
    """A sandbox's credentials, as files in `folder`.

    Every user may do everything; they differ only in the audit log.
    """

    def __init__(self, folder: Path, server: str) -> None:
        self._folder = folder
        self.tokens = {
            user: secrets.token_hex(24)
            for user in (ADMIN, CONTROLLER, KUBELET, SCHEDULER, CONTROLLER_MANAGER)
        }
        rows = "".join(f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items())
        self.token_file = self.write("tokens.csv", rows)
        self.service_account_key = self.write("service-accounts.key", _pem(_new_key()))
        key = _new_key()
        certificate = _self_signed(key)
        self.key = self.write("server.key", _pem(key))
        self.certificate = self.write("server.crt", certificate)
        for user, token in self.tokens.items():
            self.write(self.kubeconfig(user).name, _kubeconfig(server, certificate, user, token))

    def kubeconfig(self, user: str) -> Path:
        return self._folder / f"{user}.kubeconfig"

    def write(self, name: str, text: str) -> Path:
        path = self._folder / name
        path.touch(0o600)
        path.write_text(text)
        return path


def _kubeconfig(server: str, certificate: str, user: str, token: str) -> str:
    cluster = {
        "server": server,
        "certificate-authority-data": base64.b64encode(certificate.encode()).decode(),
    }
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
    )


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _self_signed(key: ec.EllipticCurvePrivateKey) -> str:
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "stormray-sandbox")])
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )
