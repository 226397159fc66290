"""The arguments of the commands that install and look after a campus."""

import argparse


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    commands.add_parser("doctor", help="try the database, the broker and each cluster")
