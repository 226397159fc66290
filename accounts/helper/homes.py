"""This module makes a new account's home, or has the site's program make it where the file server refuses root."""

from __future__ import annotations

import errno
import os
import pwd
import shutil
import tempfile
from pathlib import Path

from .system import Failure, Taken, run

# It gets the name, uid, gid and home, and makes that folder, empty and the user's own.
HOOK = Path("/etc/gpu-portal/make-home")


def make(user: pwd.struct_passwd) -> None:
    home = Path(user.pw_dir)
    if os.path.lexists(home):
        if home.lstat().st_uid != user.pw_uid:
            raise Taken(f"{home} exists and belongs to someone else.")
        return
    if not home.parent.is_dir() or home.name != user.pw_name:
        raise Failure(f"{home} cannot be made. Check that {home.parent} is mounted.")
    if HOOK.exists():
        run(str(HOOK), user.pw_name, str(user.pw_uid), str(user.pw_gid), str(home))
        run("cp", "-RT", "--", "/etc/skel", str(home), user=user)
    elif refuses_root(home.parent):
        advice = f"`gpu-portal doctor` shows how to have {HOOK} make it."
        raise Failure(f"{home} cannot be made, because {home.parent} refuses root, as NFS does by default. {advice}")
    else:
        _make_as_root(user, home)


def refuses_root(parent: Path) -> bool:
    """Try to make a folder there. Under root squash that is refused, or the folder becomes nobody's."""
    try:
        with tempfile.TemporaryDirectory(prefix=".gpu-portal-", dir=parent) as folder:
            return os.stat(folder).st_uid != 0
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return True
        raise


def _make_as_root(user: pwd.struct_passwd, home: Path) -> None:
    # The home is filled under another name, where the user cannot yet put a link in root's way.
    draft = home.with_name(f".{home.name}.new")
    draft.mkdir(mode=0o700, exist_ok=True)
    if draft.lstat().st_uid == 0:
        for source in Path("/etc/skel").glob("*"):
            run("cp", "-a", "--", str(source), str(draft))
        for path in [*draft.rglob("*"), draft]:
            os.lchown(path, user.pw_uid, user.pw_gid)
    elif draft.lstat().st_uid != user.pw_uid:
        raise Failure(f"{draft} is in the way. Remove it.")
    draft.rename(home)
    if shutil.which("restorecon"):
        run("restorecon", "-R", str(home))
