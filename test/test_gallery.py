import os
from html.parser import HTMLParser
from urllib.parse import unquote_to_bytes, urlsplit

import pytest

from da_fusion_ros.gallery import Figure, Gallery
from da_fusion_ros.output_directory import OutputDirectory


class PageParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags = {}
        self.texts = []

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.mark.parametrize("name", ["<script>&amp;", "a\" b' #1?x=50%20", "빈:1", os.fsdecode(b"caf\xe9")])
def test_names_are_escaped_and_links_resolve(tmp_path, name):
    gallery = Gallery(OutputDirectory(tmp_path, {}), tmp_path / "index.html")
    gallery.write_page(name, name, [Figure(tmp_path / f"{name}.png", name, name)], 500, name)
    parser = PageParser()
    parser.feed(gallery.path.read_text("utf-8"))
    assert "script" not in parser.tags
    assert parser.texts.count(name.encode(errors="replace").decode()) == 6
    assert unquote_to_bytes(urlsplit(parser.tags["img"]["src"]).path) == os.fsencode(f"{name}.png")
