"""What a user does to get a widget, and types into it."""


def open_and_run(lab, name, cells):
    lab.open(name, cells)
    for index, cell in enumerate(cells):
        if cell:
            lab.run(index)
    return lab


def retype(box, text):
    """Replace a box's text key by key. Playwright's `fill` presses no keys, so it passes where typing is blocked."""
    box.press("ControlOrMeta+a")
    box.press_sequentially(text)
