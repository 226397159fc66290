"""This module declares the arguments of the commands that install and look after a campus."""

import argparse


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    init = commands.add_parser("init", help="look at a cluster, and write a campus's site file, keys and secrets")
    init.add_argument("folder", nargs="?", default="config", help="a new folder (default: config)")
    init.add_argument("--ssh", metavar="USER@HOST", help="the login node, as you reach it with your own SSH key")
    init.add_argument("--url", help="the portal's address, such as https://gpu.example.edu")
    init.add_argument("--apps-url", help="the address of users' web apps, such as https://*.gpu-apps.example.edu")
    init.add_argument("--domain", help="people with a mail address here may sign up, such as example.edu")
    init.add_argument("--email-url", help="the mail server, such as smtp://mail.example.edu")
    init.add_argument("--poll-user", default="gpuportal", help="the portal's own account on the cluster")
    init.add_argument("--sudo-group", help="act as this Unix group's members through sudo, not with certificates")
    init.add_argument("--run-with", choices=("compose", "systemd"), default="compose")

    doctor = commands.add_parser("doctor", help="try every link, and name the fix for each that is broken")
    doctor.add_argument("--only", metavar="CHECK", action="append", help="such as worker, or a cluster's name")
    doctor.add_argument("--user", help="also act as this Unix user, and run a job of a second as them")
    doctor.add_argument("--partition", default="", help="for that job")
    doctor.add_argument("--mail-to", metavar="ADDRESS", default="", help="also send a message there")

    backup = commands.add_parser("backup", help="write the database to one file, while the portal runs")
    backup.add_argument("file", help="- for standard output")
    restore = commands.add_parser("restore", help="fill the database from a backup, while the portal is stopped")
    restore.add_argument("file", help="- for standard input")
    restore.add_argument("--replace", action="store_true", help="delete what the database holds")
    restore.add_argument("--as-it-was", action="store_true", help="undo later suspensions and erasures too")

    unix = commands.add_parser("unix-account", help="link a person to a Unix account that exists, or undo the link")
    unix.add_argument("person", help="a username or a confirmed mail address")
    how = unix.add_mutually_exclusive_group(required=True)
    how.add_argument("account", nargs="?", help="the Unix account, which you know to be theirs")
    how.add_argument("--unlink", action="store_true", help="undo their link")

    export = commands.add_parser("export", help="print all that is stored about a person, as JSON")
    erase = commands.add_parser("erase", help="erase a suspended person's data")
    erase.add_argument("--yes", action="store_true", help="do it; it cannot be undone")
    for command in (export, erase):
        command.add_argument("person", help="a username or a mail address")
