from support.awkward import SHOWN, assert_is_text, onnx_file


async def test_names_stay_text_in_every_pane(studio, tmp_path):
    """Each tab in turn, a box's details, and the dialogs that offer a file's name."""
    async with studio(onnx_file(tmp_path)) as user:
        for key in (*"222", "down", "enter", "escape", *"34444", "e", "escape", "m"):
            await user.press(key)
            if key == "2":
                await user.settle()
            assert_is_text(user.screen)
            assert SHOWN in user.screen and SHOWN.replace("[b]", "") not in user.screen, key
