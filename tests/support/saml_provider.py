"""Debian's SimpleSAMLphp as a campus's identity provider, under PHP's own web server on a loopback port."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from lxml import html

from tests.support import free_port, need
from tests.support.services import daemon

PAGES = Path("/usr/share/simplesamlphp/www")


class SamlProvider:
    """Like Shibboleth on its defaults, it encrypts assertions and sends a transient NameID."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.site = {
            "id": "uni",
            "title": "Uni",
            "entity_id": "https://idp.example.edu/",
            "sso_url": f"{self.url}/saml2/idp/SSOService.php",
            "certificate_file": str(folder / "cert"),
        }
        folder.mkdir()
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=idp -keyout key -out cert"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        config = dict.fromkeys(("certdir", "loggingdir", "tempdir", "metadatadir"), f"{folder}/") | {
            "baseurlpath": f"{self.url}/",
            "secretsalt": "only for tests",
            "logging.handler": "file",
            "enable.saml20-idp": True,
            "module.enable": {"exampleauth": True},
            "session.cookie.secure": False,
            "session.phpsession.savepath": str(folder),
            "metadata.sources": [{"type": "flatfile"}, {"type": "xml", "file": str(folder / "portal.xml")}],
        }
        self._write("config.php", "config", config)

    @contextmanager
    def running(self):
        need("SimpleSAMLphp", PAGES.is_dir() and shutil.which("php"))
        command = ["php", "-d", "opcache.enable=0", "-S", f"127.0.0.1:{self.port}", "-t", PAGES]
        with daemon(command, self.port, env=os.environ | {"SIMPLESAMLPHP_CONFIG_DIR": str(self.folder)}):
            yield self

    def register(self, metadata):
        """The provider learns all that it knows of the portal from this."""
        (self.folder / "portal.xml").write_bytes(metadata)

    def release(self, attributes, *, encrypted=True, name_id=""):
        """Say what the user `ada` is sent with. `name_id` is a lasting NameID, in place of the transient one."""
        user = {name: [value] for name, value in attributes.items()}
        hosted = {"host": "__DEFAULT__", "privatekey": "key", "certificate": "cert", "auth": "people"}
        hosted |= {"assertion.encryption": encrypted, "authproc": {}}
        if name_id:
            user["lasting"] = [name_id]
            hosted["simplesaml.nameidattribute"] = "lasting"
        self._write("authsources.php", "config", {"people": {"0": "exampleauth:UserPass", "ada:secret": user}})
        self._write("saml20-idp-hosted.php", "metadata", {self.site["entity_id"]: hosted})

    def answer(self, url):
        """Sign in at the address that the portal redirected to, and return where the answer goes and its fields."""
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            page = browser.get(url)
            assert "AuthState" in page.url.params, (self.folder / "simplesamlphp.log").read_text()
            page = browser.post(page.url, data={"username": "ada", "password": "secret"})
        forms = html.fromstring(page.content).xpath("//form[.//input[@name='SAMLResponse']]")
        assert forms, (self.folder / "simplesamlphp.log").read_text()
        return forms[0].action, dict(forms[0].form_values())

    def _write(self, name, variable, value):
        (self.folder / name).write_text(f"<?php ${variable} = json_decode(<<<'JSON'\n{json.dumps(value)}\nJSON, true);")
