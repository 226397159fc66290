import pytest

from tests.support.people import configure


@pytest.fixture
def use(app, lab, tmp_path):
    """The lab, with the helper. Call it to provision in another way."""

    def use(accounts="helper", ssh=None, **changes):
        (tmp_path / "password").write_text("lab\n")
        places = {"bind_dn": "cn=portal,dc=lab", "people_dn": "ou=people,dc=lab", "groups_dn": "ou=groups,dc=lab"}
        ldap = {"url": lab.env["LAB_LDAP_URL"], "password_file": tmp_path / "password", **places}
        config = {"accounts": accounts, "ldap": ldap if accounts == "ldap" else None} | changes
        app.use(lab.site(provisioning=config, ssh=ssh or {}))
        configure(app, access={"require_ssh_key": False})

    use()
    return use
