import pytest

import graphcore as gx


@pytest.fixture
def stopped_once(monkeypatch):
    """Runs an example until just after its first checkpoint, as if Ctrl-C came then."""
    save = gx.save_checkpoint

    def save_and_stop(*arguments, **keywords):
        save(*arguments, **keywords)
        raise KeyboardInterrupt

    def run(main, *arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr(gx, "save_checkpoint", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                main(*arguments, **keywords)

    return run
