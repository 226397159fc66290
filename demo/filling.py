def fill(username: str) -> None:
    raise NotImplementedError
