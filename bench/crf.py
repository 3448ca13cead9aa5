def comparisons():
    yield from ()
