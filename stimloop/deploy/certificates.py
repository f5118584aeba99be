"""The deployment's own certificate authority. A key and its certificate share one PEM text."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

VALIDITY = timedelta(days=3650)
BROWSER_VALIDITY = timedelta(days=820)
"""Apple's systems refuse a server's certificate that lasts over 825 days."""
RENEWAL_MARGIN = timedelta(days=365)
_BACKDATING = timedelta(days=2)
"""A room's computer without internet access may have a clock that is behind."""
_PEM = serialization.Encoding.PEM


def create_authority() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _build_name(f"stimloop clinic {x509.random_serial_number() % 16**8:08x}")
    key_usage = x509.KeyUsage(*[False] * 5, True, True, False, False)  # type: ignore[call-arg]
    builder = (
        _create_builder(name, name, key, VALIDITY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(key_usage, critical=True)
    )
    return _encode_pem_bundle(key, builder.sign(key, hashes.SHA256()))


def issue_certificate(authority: str, hosts: Sequence[str], validity: timedelta = VALIDITY) -> str:
    signer = serialization.load_pem_private_key(authority.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    authority_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = (
        _create_builder(
            _build_name("stimloop"), _load_certificate(authority).subject, key, validity
        )
        .add_extension(_build_alternative_names(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(authority_key_id, critical=False)
    )
    return _encode_pem_bundle(key, builder.sign(signer, hashes.SHA256()))


def is_certificate_current(pem: str, authority: str, hosts: Sequence[str]) -> bool:
    certificate = _load_certificate(pem)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return (
        names == _build_alternative_names(hosts)
        and certificate.issuer == _load_certificate(authority).subject
        and certificate.not_valid_after_utc > datetime.now(UTC) + RENEWAL_MARGIN
    )


def strip_private_key(pem: str) -> str:
    return _load_certificate(pem).public_bytes(_PEM).decode()


def _load_certificate(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def _build_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _build_alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    def parse_host(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return x509.SubjectAlternativeName(map(parse_host, hosts))


def _create_builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, validity: timedelta
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _BACKDATING
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=start,
        not_valid_after=start + validity,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _encode_pem_bundle(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    key_pem = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (key_pem + certificate.public_bytes(_PEM)).decode()
