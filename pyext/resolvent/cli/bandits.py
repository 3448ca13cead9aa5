def bandits() -> None:
    raise NotImplementedError
