from argparse import Namespace

from portal.commands import start_django


def run(arguments: Namespace) -> None:
    start_django()
    from accounts import people, tokens

    user = people.operator_user(
        arguments.username, create=arguments.create, admin=arguments.admin, email=arguments.email
    )
    print(tokens.issue_token(user, name=arguments.name, scopes=arguments.scope or tokens.SCOPES, days=arguments.days))
