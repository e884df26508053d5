import pytest

from support.awkward import SHOWN, WRITERS


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
async def test_names_stay_text_in_every_pane(studio, tmp_path, write):
    async with studio(write(tmp_path)) as user:
        assert SHOWN in user.screen
