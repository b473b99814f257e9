"""Text that must stay text, and a reader of pages that shows whether it did."""

import html.parser

HOSTILE = '<img src=x onerror="document.title=1">\x1b[2J\x9b|`x`\n=cmd()'


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def poisoned(value, key=""):
    """The same document with hostile text everywhere that a name can be."""
    if isinstance(value, dict):
        return {name: poisoned(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [poisoned(item, key) for item in value]
    return value + HOSTILE if isinstance(value, str) and key not in ("table", "probe") else value
