"""A private CA and the service's certificate. Python 3.13 refuses a chain without key usages and identifiers."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Every head holds a copy of the CA, so it should outlast them all.
_CA_LIFE = timedelta(days=20 * 365)
# Apple's systems refuse a server's certificate that lasts over 825 days.
_SERVICE_LIFE = timedelta(days=820)
# For nodes whose clocks are behind.
_BACKDATED = timedelta(days=1)


def new_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def new_ca(key_pem: bytes) -> bytes:
    key = _load_key(key_pem)
    # Verifiers look an issuer up by name, so two services' CAs must not share one.
    name = _name(f"Nodekeeper CA {secrets.token_hex(4)}")
    certificate = (
        _draft(name, name, key, _CA_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(is_ca=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM)


def new_service_certificate(hosts: list[str], key_pem: bytes, ca_pem: bytes, ca_key_pem: bytes) -> bytes:
    """Raises ValueError if the files are not what they should be."""
    ca, ca_key = x509.load_pem_x509_certificate(ca_pem), _load_key(ca_key_pem)
    if ca.public_key() != ca_key.public_key():
        raise ValueError("the CA's key does not belong to its certificate")
    certificate = (
        _draft(_name("Nodekeeper"), ca.subject, _load_key(key_pem), _SERVICE_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(is_ca=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, dict.fromkeys(hosts))), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM)


def hosts_of(certificate_pem: bytes) -> list[str]:
    extensions = x509.load_pem_x509_certificate(certificate_pem).extensions
    names = [extension.value for extension in extensions if isinstance(extension.value, x509.SubjectAlternativeName)]
    return [str(name.value) for group in names for name in group if isinstance(name, x509.DNSName | x509.IPAddress)]


def _load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("a key is not one that `nodekeeper init` made")
    return key


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATED)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
