"""Times recrep and any peer implementations, on the same machine and the same cores."""

import argparse
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from timing import Row

from recrep import RecrepError

_JSON_KEYS = {"recrep_s": "ours_s", "recrep_mb": "ours_mb"}  # The keys that --json has had since its first release.


def main() -> None:
    """Run the benchmark that the command line names, and print its rows."""
    names = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("name", choices=names)
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="a directory of WAV files (default: synthetic ones)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as work_directory:
            rows = import_module(f"bench_{args.name}").run_benchmark(args.corpus, Path(work_directory))
            if args.json:
                print(json.dumps([_to_json_object(row) for row in rows], indent=2))
            else:
                print(f"{'case':40}{'size':7}{'peer':20}{'recrep s':>9}{'peer s':>9}{'ratio':>8}{'MB':>9}")
                for row in rows:
                    print(_format_row(row), flush=True)
    except RecrepError as error:
        sys.exit(f"error: {error}")


def _to_json_object(row: Row) -> dict[str, object]:
    return {_JSON_KEYS.get(name, name): value for name, value in row._asdict().items()}


def _format_row(row: Row) -> str:
    peer_columns = f"{row.peer_s:9.3f}{row.peer_s / row.recrep_s:8.2f}" if row.peer_s else ""
    return f"{row.case:40}{row.size:7}{row.peer or '':20}{row.recrep_s:9.3f}{peer_columns:17}{row.recrep_mb or '':>9}"


if __name__ == "__main__":
    main()
