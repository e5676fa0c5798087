"""Adds up JUnit reports. A report that is missing or empty counts as one failure."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def get_outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def main(reports: list[Path]) -> int:
    counts: Counter[str] = Counter()
    for report in reports:
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        counts.update(map(get_outcome, cases) if cases else ["failed"])
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main([Path(word) for word in sys.argv[1:]]))
