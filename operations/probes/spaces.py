"""This probe tries the root of a cluster's shared spaces, and gives the lines that mend it."""

from accounts.helper import spaces
from accounts.helper.space_folders import RECORDS
from accounts.provisioning import helper_client
from clusters.site import Cluster
from operations.findings import CheckWarning, Fault, suggest_fix, with_lines
from schedulers.errors import SchedulerError

LARGE_CLASS = 1000
_ROOM_FOR_GROUP = 250  # A class's group needs room beside the staff and those who have left.


def check(cluster: Cluster) -> str:
    root, config = cluster.spaces_root, cluster.provisioning
    assert config
    with suggest_fix("Install this release's helper, from `gpu-portal helper FILE`.", SchedulerError):
        found = helper_client.call(cluster, "check-spaces", root=root)
    if "cause" in found:
        raise Fault(found["text"], _fix(found["cause"], root, has_hook=found["has_hook"]))
    room = found["room"]
    if room < LARGE_CLASS and (config.accounts != "helper" or room < _ROOM_FOR_GROUP):
        advice = "For larger classes, put spaces_root on XFS, or unmount its ext4 and let that keep long ACLs:"
        fix = with_lines(advice, "tune2fs -O ea_inode DEVICE")
        raise CheckWarning(f"An ACL in {root} names only {room} people.", fix)
    larger = ", and a larger class gets a Unix group" if room < LARGE_CLASS else ""
    quota = f"quotas come from {spaces.QUOTA_HOOK}" if found["has_quota_hook"] else "no quota is known"
    return f"an ACL in {root} names {room} people{larger}; {quota}"


def _fix(cause: str, root: str, *, has_hook: bool) -> str:
    if has_hook:
        return f"Mend {spaces.HOOK}, or what it calls. docs/spaces.md says what it reads and prints."
    if cause in ("missing", "open"):
        advice = "Mount it on every node. Then run as root, on the file server if it squashes root:"
        return with_lines(advice, f"install -d -o root -m 755 {root} {root}/{RECORDS}")
    advice = f"Install the helper on the file server too, and have it do the work. Put in {spaces.HOOK}, with mode 755:"
    command = "exec ssh FILE_SERVER SPACES_ROOT=EXPORTED_FOLDER /usr/local/sbin/gpu-portal-helper serve-spaces"
    if cause == "no_acl":
        advice = (
            f"Mount it with the option acl, or choose another spaces_root. For NFS 4, whose server has them: {advice}"
        )
    return with_lines(advice, "#!/bin/sh", command)
