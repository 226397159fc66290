"""Writes the campus's 500 people: their directory entries, their homes, and their Slurm associations for sacctmgr."""

import os
import shutil
import sys
from pathlib import Path

DEPARTMENTS = {"cs": ["vision", "nlp", "robotics"], "physics": ["astro", "plasma"], "biology": ["genomics", "neuro"]}
GROUPS = [group for groups in DEPARTMENTS.values() for group in groups]
SHELLS = {"tina": "/bin/tcsh", "zoe": "/bin/zsh"}
NAMES = ["tina", "zoe", "sam", "mona", *(f"u{number:03}" for number in range(5, 501))]
UIDS = {name: 100_001 + index for index, name in enumerate(NAMES)}
# The first 400 do research, and each group's first leads it. 100 take a course, and the last 20 have no association.
MEMBERS = {group: NAMES[index : 400 : len(GROUPS)] for index, group in enumerate(GROUPS)} | {"cs101": NAMES[380:480]}


def entries() -> list[str]:
    people = [
        f"dn: uid={name},ou=people,dc=lab\nobjectClass: inetOrgPerson\nobjectClass: posixAccount\n"
        f"objectClass: shadowAccount\ncn: {name.title()} Campus\nsn: Campus\ngecos: {name.title()} Campus\n"
        f"mail: {name}@example.edu\nuidNumber: {uid}\ngidNumber: 200000\nhomeDirectory: /home/{name}\n"
        f"loginShell: {SHELLS.get(name, '/bin/bash')}\n"
        for name, uid in UIDS.items()
    ]
    groups = [
        f"dn: cn={group},ou=groups,dc=lab\nobjectClass: posixGroup\ngidNumber: {gid}\n"
        + "".join(f"memberUid: {name}\n" for name in names)
        for gid, (group, names) in enumerate(({"campus": [], "hpc-users": NAMES[:490]} | MEMBERS).items(), 200_000)
    ]
    return people + groups


def associations() -> list[str]:
    lines = ["Cluster - 'campus':QOS='normal'", "Parent - 'root'", "Account - 'service'"]
    lines += [f"Account - '{name}':Organization='{name}':Fairshare=100" for name in [*DEPARTMENTS, "teaching"]]
    for department, groups in DEPARTMENTS.items():
        lines.append(f"Parent - '{department}'")
        lines += [f"Account - '{group}':Description='{group} group':GrpTRES=gres/gpu=6:QOS='+long'" for group in groups]
    lines += ["Parent - 'teaching'", "Account - 'cs101':MaxTRESPerJob=gres/gpu=1:QOS='class':DefaultQOS='class'"]
    defaults: dict[str, str] = {}
    for account, names in (MEMBERS | {"service": ["portal"]}).items():
        lines.append(f"Parent - '{account}'")
        lines += [f"User - '{name}':DefaultAccount='{defaults.setdefault(name, account)}'" for name in names]
        if account in GROUPS:
            lines[-len(names)] += f":Coordinator='{account}'"
    return lines


def make_homes(folder: Path) -> None:
    for name, uid in UIDS.items():
        home, own_files = folder / name, Path(__file__).with_name("homes") / name
        shutil.copytree("/etc/skel", home)
        for source in own_files.glob("*"):  # Each is added to the end of the hidden file of that name.
            with (home / f".{source.name}").open("a") as file:
                file.write(source.read_text())
        (home / ".ssh").mkdir(0o700)
        shutil.copy("/lab/user_key.pub", home / ".ssh/authorized_keys")
        for path in [home, *home.rglob("*")]:
            os.chown(path, uid, 200_000)
        home.chmod(0o700)


if __name__ == "__main__":
    Path("/lab/state/people.ldif").write_text("\n".join(entries()))
    Path("/lab/state/associations.cfg").write_text("\n".join([*associations(), ""]))
    make_homes(Path(sys.argv[1]))
