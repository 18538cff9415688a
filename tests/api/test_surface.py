from tests.api.surface import SNAPSHOT, surface


def test_the_public_api_is_as_released():
    """A line may be added, with `python -m tests.api.surface`. Changing one breaks users."""
    assert surface().splitlines() == SNAPSHOT.read_text("utf-8").splitlines()
