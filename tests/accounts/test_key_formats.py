"""Against keys that ssh-keygen makes, and the fingerprints that it prints."""

import base64
import textwrap

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from accounts import key_formats
from gpu_portal_client.text import decode
from tests.support.people import Key, keygen

TYPES = ["-ted25519", "-tecdsa -b256", "-tecdsa -b384", "-tecdsa -b521", "-trsa -b2048"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return {each: Key(tmp_path_factory.mktemp("keys") / "key", *each.split()) for each in TYPES}


def wire(*fields):
    return b"".join(len(field).to_bytes(4) + field for field in fields)


def fields_of(key):
    blob, fields = base64.b64decode(key.public.split()[1]), []
    while blob:
        length = int.from_bytes(blob[:4])
        fields.append(blob[4 : 4 + length])
        blob = blob[4 + length :]
    return fields


def line_of(kind, *fields):
    return f"{kind} {base64.b64encode(wire(kind.encode(), *fields)).decode()}"


@pytest.mark.parametrize("kind", TYPES)
def test_every_way_to_save_a_key_reads_the_same(keys, kind):
    key = keys[kind]
    name, body, _comment = key.public.split()
    lines = textwrap.wrap(body, 64)
    wrapped = "\n".join(lines)
    texts = [
        key.public,
        body,
        f'  "{key.public.strip()}"\n\n',
        f"$ cat id.pub\n{key.public}$ ",
        f"{name}\n{wrapped} me@laptop",
        f"> {name}\n> " + "\n> ".join(lines),
        f"{name}\u00a0{body[:30]}\u200b{body[30:]}",
        keygen("-ef", key.path),
        '---- BEGIN SSH2 PUBLIC KEY ----\nComment: "a long \\\nAAAA comment"\n'
        f"x-other: 1\n{wrapped}\n---- END SSH2 PUBLIC KEY ----",
        f"PuTTY-User-Key-File-3: {name}\nEncryption: none\nComment: putty\nPublic-Lines: {len(lines)}\n{wrapped}\n",
        *([] if kind == "-ted25519" else [keygen("-emPKCS8", "-f", key.path)]),
    ]
    for text in texts:
        for ending in ("\n", "\r\n", "\r"):
            for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
                parsed = key_formats.parse(decode(text.replace("\n", ending).encode(encoding)))
                assert (parsed.fingerprint, parsed.line) == (key.fingerprint, f"{name} {body}"), (text, encoding)
    assert key_formats.parse(key.public).comment == "me@laptop"
    assert key_formats.parse(texts[8]).comment == "a long AAAA comment"


@pytest.mark.parametrize(
    ("kind", "name"),
    [("-ted25519", "sk-ssh-ed25519@openssh.com"), ("-tecdsa -b256", "sk-ecdsa-sha2-nistp256@openssh.com")],
)
def test_a_security_key(keys, tmp_path, kind, name):
    (tmp_path / "sk.pub").write_text(line := line_of(name, *fields_of(keys[kind])[1:], b"ssh:"))
    parsed = key_formats.parse(line)
    assert (parsed.line, parsed.fingerprint) == (line, keygen("-lf", tmp_path / "sk.pub").split()[1])


def test_an_rsa_key_padded_to_look_new_keeps_its_fingerprint(keys):
    _kind, exponent, modulus = fields_of(key := keys["-trsa -b2048"])
    assert key_formats.parse(line_of("ssh-rsa", b"\0" + exponent, modulus)).fingerprint == key.fingerprint


@pytest.mark.parametrize(
    "options", ["-ted25519", "-trsa -b2048 -mPEM", "-trsa -b2048 -mPKCS8", "-tecdsa -mPEM", "-tecdsa -mPKCS8"]
)
def test_a_private_key_is_known_whole_or_without_its_header(new_key, options):
    key = new_key(*options.split())
    whole = key.path.read_text()
    for text in (whole, "\n".join(whole.splitlines()[1:-1]), key.public + whole, "Public-Lines: 1\nPrivate-Lines: 1"):
        with pytest.raises(ValidationError, match="Make a new key pair"):
            key_formats.parse(text)
        assert key_formats.may_be_secret(text)
    assert key_formats.may_be_secret(whole.splitlines()[2])
    assert not key_formats.may_be_secret(key.public)


def test_what_is_refused_says_why(keys, new_key):
    key, other = keys["-ted25519"], keys["-tecdsa -b256"]
    keygen("-s", other.path, "-I", "x", f"{key.path}.pub")
    cases = {
        f'command="/bin/sh" {key.public}': "Options",
        f'from="10.0.0.1",\n{key.public}': "Options",
        f"restrict\n{key.public}": "Options",
        f"cert-authority {key.public}": "Options",
        key.public + other.public: "several keys",
        key.public[:50]: "cut short",
        key.public.replace("ssh-ed25519", "ssh-rsa"): "cut short or damaged",
        new_key("-trsa", "-b1024").public: "1024 bits",
        line_of("ssh-dss", *[b"\1" * 20] * 4): "not accepted",
        key.path.with_name("key-cert.pub").read_text(): "certificate",
        f"256 {key.fingerprint} me": "fingerprint",
        "hello": "No public key",
        key.public + " " * 40_000: "too long",
    }
    for text, words in cases.items():
        with pytest.raises(ValidationError, match=words):
            key_formats.parse(text)


@given(st.data())
def test_damage_gives_a_message_or_one_clean_line(keys, data):
    text = keys[data.draw(st.sampled_from(TYPES))].public
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + data.draw(st.text(max_size=20)) + text[start + data.draw(st.integers(0, 8)) :]
    try:
        parsed = key_formats.parse(text)
    except ValidationError:
        return
    assert len(parsed.line.split()) == 2
    assert parsed.comment.isprintable()
    assert key_formats.parse(parsed.line).blob == parsed.blob
