"""An HTML page of images with captions. It needs no script and no network, and links its images by relative paths."""

import os
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.output_directory import OutputDirectory

INDEX_FILE = "index.html"
SIGNATURE = '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="generator" content="da-fusion">\n'
STYLE = """
:root { color-scheme: light dark; font-family: system-ui, sans-serif; }
body { margin: 1.5rem; overflow-wrap: anywhere; }
pre { overflow-x: auto; }
main { display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, var(--width)), 1fr)); }
figure { margin: 0; }
img { width: 100%; aspect-ratio: auto 4 / 3; }
"""


class Figure(NamedTuple):
    image_path: Path
    name: str
    caption: str


class Gallery:
    """The page at `path` in `directory`."""

    def __init__(self, directory: OutputDirectory, path: Path) -> None:
        self.path = path
        self._directory = directory

    def check_replaceable(self) -> None:
        """Raise InputError if `path` is a file that is not such a page."""
        if self.path.is_file():
            with self.path.open(errors="replace") as file:
                if file.read(len(SIGNATURE)) == SIGNATURE:
                    self._directory.adopt([self.path])
        self._directory.check_replaceable([self.path])

    def remove_page(self) -> None:
        self.check_replaceable()
        self.path.unlink(missing_ok=True)

    def write_page(
        self, title: str, legend: str, figures: Iterable[Figure], figure_width_px: int, table: str = ""
    ) -> None:
        """Write `figures` one at a time. All texts are escaped, and `table` keeps its whitespace."""
        self.check_replaceable()
        # A file name that is not valid UTF-8 has surrogates, which are replaced in the text but not in the link.
        with write_atomically(self.path) as temporary_path, temporary_path.open("w", -1, "utf-8", "replace") as file:
            file.write(SIGNATURE)
            file.write('<meta name="viewport" content="width=device-width, initial-scale=1">\n')
            file.write(f"<title>{escape(title)}</title>\n<style>{STYLE}</style>\n<h1>{escape(title)}</h1>\n")
            if table:
                file.write(f"<pre>{escape(table)}</pre>\n")
            file.write(f'<p>{escape(legend)}</p>\n<main style="--width: {figure_width_px}px">\n')
            file.writelines(map(self._format_figure, figures))
            file.write("</main>\n</html>\n")
            self._directory.record([self.path])

    def _format_figure(self, figure: Figure) -> str:
        url = quote(os.fsencode(figure.image_path.relative_to(self.path.parent).as_posix()))
        name = escape(figure.name)
        return (
            f'<figure><a href="{url}"><img src="{url}" alt="{name}" loading="lazy"></a>'
            f"<figcaption><b>{name}</b> {escape(figure.caption)}</figcaption></figure>\n"
        )
