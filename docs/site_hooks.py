"""What MkDocs must do differently so that the pages can stay in GitHub's Markdown."""

import re


def on_page_content(html: str, **_: object) -> str:
    r"""Show `\|` in a table's code as a bar. GitHub needs the backslash there, and Python-Markdown would print it."""
    return re.sub(r"(?s)<td.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)
