"""Records calls, so that a test can tell which of two paths the code took."""


def spy(monkeypatch, owner, name):
    """The list to which the arguments of each call of `owner.name` are added."""
    calls, real = [], getattr(owner, name)

    def recording(*arguments, **options):
        calls.append(arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, recording)
    return calls
