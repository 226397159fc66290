import getpass
import os
import sys
from argparse import Namespace

from gpu_portal_client import credentials, output, text
from gpu_portal_client.connection import Portal


def run(arguments: Namespace) -> None:
    """Ask for the token. It is not a flag, so that it stays out of the shell's history and the list of processes."""
    url = credentials.checked_url(arguments.url)
    if sys.stdin.isatty():
        output.say(f"Make a token at {url}/tokens/ and paste it here. It is not shown as you paste.")
        try:
            token = getpass.getpass("Token: ")
        except EOFError:
            token = ""
    else:
        token = "".join(text.decode(sys.stdin.buffer.read(4096)).split()[-1:])
    ca_file = os.path.abspath(arguments.ca_file) if arguments.ca_file else ""
    login = credentials.Login(url, credentials.checked_token(token), ca_file)
    me = Portal(login).get("me")
    credentials.save(login)
    if arguments.json:
        output.print_json(me)
    else:
        print(output.plain(f"Logged in to {url} as {me['name']}, until {me['token']['expires_at'][:10]}."))
