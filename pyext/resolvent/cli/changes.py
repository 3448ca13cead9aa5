def changes() -> None:
    raise NotImplementedError
