"""embed.py PAGE HEADER: write a page, with its style and scripts inlined, as a C array."""

import re
import sys
from pathlib import Path

BYTES_PER_LINE = 24


def inlined(page: Path) -> str:
    def element(tag: str, match: re.Match[str]) -> str:
        return f"<{tag}>\n{(page.parent / match[1]).read_text('utf-8')}</{tag}>"

    html = page.read_text("utf-8")
    html = re.sub(r'<link rel="stylesheet" href="(.+?)">', lambda m: element("style", m), html)
    return re.sub(r'<script src="(.+?)"></script>', lambda m: element("script", m), html)


def main() -> None:
    data = inlined(Path(sys.argv[1])).encode() + b"\0"
    lines = (data[i : i + BYTES_PER_LINE] for i in range(0, len(data), BYTES_PER_LINE))
    body = "".join(",".join(map(str, line)) + ",\n" for line in lines)
    Path(sys.argv[2]).write_text(f"static const unsigned char PAGE_TEMPLATE[] = {{\n{body}}};\n")


if __name__ == "__main__":
    main()
