def stereo() -> None:
    raise NotImplementedError
