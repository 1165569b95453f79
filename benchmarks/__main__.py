"""Run every benchmark, or those that are named, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

folder = Path(__file__).parent
found = [path.stem for path in sorted(folder.glob("[a-z]*.py")) if "def main(" in path.read_text()]
failed = []
for name in sys.argv[1:] or found:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=folder.parent).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
