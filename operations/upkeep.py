def daily() -> None:
    pass
