"""Arguments: WORKLOAD IN OUT RUNS. Plain SQL, with no user-defined functions."""

import sys
import time
from pathlib import Path

import duckdb


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def csv(folder: Path, columns: dict[str, str], delimiter: str) -> str:
    return (
        f"read_csv({literal(folder / 'part-*')}, columns={columns},"
        f" delim='{delimiter}', header=false, quote='', escape='', auto_detect=false)"
    )


def query(workload: str, source: Path) -> str:
    text = csv(source, {"line": "VARCHAR"}, "\t")
    words = f"SELECT unnest(string_split(line, ' ')) AS word FROM {text}"
    records = csv(source, {"k": "VARCHAR", "payload": "VARCHAR"}, "\t")
    order_columns = {"n": "BIGINT", "id": "BIGINT", "amount": "BIGINT"}
    orders = csv(source / "orders", order_columns, ",")
    customers = csv(source / "customers", {"id": "BIGINT", "country": "VARCHAR"}, ",")
    joined = f"{orders} JOIN {customers} USING (id)"
    return {
        "wordcount": f"SELECT word, count(*) FROM ({words}) GROUP BY word",
        "sort": f"SELECT * FROM {records} ORDER BY k",
        "join": f"SELECT country, sum(amount) FROM {joined} GROUP BY country",
    }[workload]


def main() -> None:
    workload, source, output, runs = sys.argv[1:]
    db = duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    for run in range(1, int(runs) + 1):
        folder = Path(output, str(run))
        folder.mkdir(parents=True)
        start = time.perf_counter()
        db.execute(
            f"COPY ({query(workload, Path(source))}) TO {literal(folder / 'part-0')}"
            " (FORMAT csv, DELIMITER '\t', HEADER false, QUOTE '', ESCAPE '')"
        )
        seconds = time.perf_counter() - start
        print(f"job-finished {seconds:.3f} {time.process_time():.3f}")


if __name__ == "__main__":
    main()
