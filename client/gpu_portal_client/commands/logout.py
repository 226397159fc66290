from argparse import Namespace

from gpu_portal_client import credentials


def run(arguments: Namespace) -> None:
    credentials.path().unlink(missing_ok=True)
    print("This computer holds no token now. To stop one from working anywhere, revoke it on the portal.")
