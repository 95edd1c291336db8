"""How the duplication scan's time grows with ten times the source, on synthetic projects."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from episoded.analysis.duplication import ScanOptions, scan_and_report
from episoded.analysis.duplication.project.descriptor import DEFAULT_PATH

STEPS = 20
REPEATS = 3


def _descriptor() -> str:
    steps = "".join(f"- `s{n} | Step {n} | step_{n} | /orders/{{id}}/s{n}/`\n" for n in range(STEPS))
    globs = "## Text-file globs\n- app*/**\n## UI template globs\n- app*/templates/*.html\n"
    return f"## Steps\n{steps}{globs}## Routes\n- `page_prefix | orders`\n"


def _files(apps: int, blocks: int) -> Iterator[tuple[str, str]]:
    steps = [block % STEPS for block in range(blocks)]
    view = 'def view(pk):\n    """Step {n}."""\n    return "s{n}", "Step {n}", f"/orders/{{pk}}/s{n}/"\n'
    link = '<li>\n  <a data-tab="s{n}" href="/orders/{{{{ pk }}}}/s{n}/">Step {n}</a>\n</li>\n'
    script = "// Step {n}\ntabs.add('s{n}', 'Step {n}');\nfetch(`/orders/${{pk}}/s{n}/`);\n"
    yield DEFAULT_PATH, _descriptor()
    for app in range(apps):
        loader = f'<script src="/static/app{app}/tabs.js"></script>\n'
        yield f"app{app}/views.py", "".join(view.format(n=n) for n in steps)
        yield f"app{app}/templates/page.html", loader + "".join(link.format(n=n) for n in steps)
        yield f"app{app}/static/app{app}/tabs.js", "".join(script.format(n=n) for n in steps)


def measure(apps: int, blocks: int) -> tuple[int, float]:
    """Lines of source, and the least processor time of a few scans."""
    with tempfile.TemporaryDirectory() as folder:
        root, lines, times = Path(folder), 0, []
        for name, text in _files(apps, blocks):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            lines += text.count("\n")
        for _ in range(REPEATS):
            start = time.process_time()
            scan = scan_and_report(ScanOptions([root]), scan_id="benchmark")
            times.append(time.process_time() - start)
        if sum(finding.count for finding in scan.findings) != 9 * apps * blocks or scan.notices:
            raise SystemExit("The scan did not find what was planted.")
        return lines, min(times)


def main() -> None:
    base_lines, base_seconds = measure(20, 100)
    print(f"base: {base_lines:,} lines in {base_seconds:.2f} s")
    for name, apps, blocks in (("ten times the files", 200, 100), ("files ten times as long", 20, 1000)):
        lines, seconds = measure(apps, blocks)
        print(f"{name}: {lines:,} lines in {seconds:.2f} s, {seconds / base_seconds:.1f} times the base")


if __name__ == "__main__":
    main()
