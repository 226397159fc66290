"""Users and a Slurm account that the lab has before the portal does."""

import random

import pytest

from accounts.models import Adoption
from clusters import polling
from clusters.site import Site
from operations.adopting import following
from tests.support.people import surname

DUMP = "sacctmgr -Q dump lab file=/tmp/dump >/dev/null; grep -v '^#' /tmp/dump"


class OldUsers:
    """`pi` coordinates the account, `member` and `absent` are in it too, `guest` is only in a Unix group, `wheel` may
    use sudo, `daemon` is a system account with an association, and `outsider` has nothing."""

    ROLES = ("pi", "member", "absent", "guest", "wheel", "daemon", "outsider")

    def __init__(self, lab):
        self.lab, self.account = lab, f"old{surname()}"
        self.group = f"g{self.account}"
        self.names = {role: f"{role}{surname()}" for role in self.ROLES}
        vars(self).update(self.names)
        # slurmdbd remembers the uids of users who were removed, so none is used twice.
        first = random.SystemRandom().randrange(100_000, 2_000_000_000)
        uids = {
            name: "--system" if name == self.daemon else f"-u {first + n}" for n, name in enumerate(self.names.values())
        }
        self.spare_uid = first + len(uids)
        lab.run(f"""set -e; PATH=$PATH:/usr/sbin; groupadd {self.group}
            {"; ".join(f"useradd -l -m -s /bin/bash -p '*' {uid} {name}" for name, uid in uids.items())}
            usermod -c 'Grace Hopper,Room 1' {self.pi}
            usermod -aG {self.group} {self.guest}; usermod -aG sudo {self.wheel}
            sacctmgr -i add account {self.account} description='old engines' \\
                GrpTRES=gres/gpu=6 GrpTRESMins=gres/gpu=90000
            sacctmgr -i add user {self.pi},{self.absent},{self.wheel},{self.daemon} account={self.account}
            sacctmgr -i add user {self.member} account={self.account} qos=normal,short MaxWall=600 MaxSubmitJobs=7
            sacctmgr -i add coordinator account={self.account} names={self.pi}""")

    def dump(self):
        return self.lab.run(DUMP)

    def remove(self):
        self.lab.clear()
        self.lab.run(f"""PATH=$PATH:/usr/sbin; sacctmgr -i delete user {",".join(self.names.values())}
            sacctmgr -i delete account {self.account}; groupdel {self.group}
            for name in {" ".join(self.names.values())}; do
                userdel -rf $name; rm -f /var/lib/gpu-portal-helper/$name.json
            done""")


@pytest.fixture
def old(lab):
    users = OldUsers(lab)
    yield users
    users.remove()


def site_of(lab, *, sign_in=None, **changes):
    """The lab with no helper, unless `changes` name one."""
    site = lab.site()
    cluster = dict(site.clusters[0]) | {"provisioning": None} | changes
    return Site.model_validate(dict(site) | {"clusters": [cluster], "sign_in": sign_in or site.sign_in})


def follow(app):
    """As the worker does every five minutes."""
    polling.Turn(app.cluster).read_catalog()
    Adoption.objects.update(due_at=None)
    following.queue_due()
    app.work()
