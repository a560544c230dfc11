"""Take the manual's pictures of an exported page: `python tests/browser/page_pictures.py`."""

from pathlib import Path

from offline import BOXES, chromium, offline_page

from hndl import gallery, resolve

IMAGES = Path(__file__).parents[2] / "docs" / "images"


def main():
    markup = resolve(gallery.source("resnet50")).to_html()
    with chromium() as browser:
        for theme in ("light", "dark"):
            with offline_page(browser, color_scheme=theme, viewport={"width": 1360, "height": 800}) as page:
                page.set_content(markup)
                page.locator(BOXES, has_text="conv*").first.click()
                page.screenshot(path=IMAGES / f"page-{theme}.png")


if __name__ == "__main__":
    main()
