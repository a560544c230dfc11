"""Input to a widget, as a user gives it."""


def retype(box, text):
    """Replace a box's text key by key. Playwright's `fill` presses no keys, so it passes where typing is blocked."""
    box.press("ControlOrMeta+a")
    box.press_sequentially(text)
