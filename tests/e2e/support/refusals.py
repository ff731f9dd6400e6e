"""What every refused call has in common."""


def assert_refused(spotter, args, *words):
    result = spotter(*args, code=2)
    for word in words:
        assert word in result.stderr
    assert not list(spotter.home.glob("jobs/*"))
    assert not list(spotter.home.glob("store/*"))
