"""Checks that files of DuckDB and PyArrow read back equal, and that both read Heddle's.

usage: formats_check.py HEDDLE FOLDER
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import datetime
import decimal
import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

ROWS = 3_000
FLAT = f"""
    select i as id,
        ['007', 'a,b', 'say "hi"', E'two\\nlines', E'cr\\r\\nlf', ' é🧵', null][i % 7 + 1] as text,
        nullif(i * 4294967311 - 7, -7) as big, i / 7 as ratio, i % 3 = 0 as flag,
        ((i - 1500) * 1.001)::decimal(9, 3) as price,
        (i * 1234567890123456789012.0123456789)::decimal(38, 10) as wide,
        date '1960-01-01' + (i * 900)::int as day,
        timestamp '1969-12-31 23:00:00' + to_microseconds(i * 1234567891) as local,
        (local || '+00')::timestamptz as instant, local::time as clock,
        ['a/b', 'x y', '100%', 'k=v', null][i % 5 + 1] as part
    from range({ROWS}) t(i)
"""
NESTED = """
    select *, case when id % 4 > 0 then [id, null] when id % 8 = 0 then [] end as numbers,
        case when id % 5 > 0 then {'at': local, 'in': [{'price': price}, null]} end as record,
        map {id: [text]} as lookup, map {'k' || id: 1} as named, '\\xFF\\x00'::blob as raw,
        (18446744073709551615 - id)::ubigint as unsigned, (id / 3)::float as single,
        (id % 100)::tinyint as tiny, md5(id::text)::uuid as tag
    from flat
"""


class Check:
    def __init__(self, heddle: str, folder: Path) -> None:
        self.heddle, self.folder, self.jobs = heddle, folder, 0
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False
        }
        self.db = duckdb.connect(config=settings)
        self.db.sql(f"create table flat as {FLAT}")
        self.db.sql(f"create table nested as {NESTED}")

    def convert(self, source: Path, *settings: str) -> Path:
        self.jobs += 1
        output = self.folder / f"out-{self.jobs}"
        command = [self.heddle, "run", "examples/convert/job.toml"]
        for setting in [f"input={source}", f"output={output}", *settings]:
            command += ["--set", setting]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return output

    def export(self, table: str, name: str, options: str) -> Path:
        self.db.sql(f"copy {table} to '{self.folder / name}' ({options})")
        return self.folder / name

    def types(self, relation: str) -> dict[str, str]:
        described = self.db.sql(f"describe select * from {relation}").fetchall()
        return {name: kind for name, kind, *_ in described}

    def same(self, table: str, read: str) -> None:
        """Compares as the table's types."""
        casts = ", ".join(f'"{it}"::{kind}' for it, kind in self.types(table).items())
        ours, theirs = f"select {casts} from {read}", f"select * from {table}"
        for first, second in [(ours, theirs), (theirs, ours)]:
            if extra := self.db.sql(f"{first} except all {second} limit 2").fetchall():
                sys.exit(f"{read} differs from {table}: only `{first}` has {extra}")

    def parquet_of_duckdb(self) -> None:
        for codec in ["snappy", "zstd", "gzip", "lz4_raw"]:
            options = f"compression {codec}, row_group_size 2048"
            source = self.export("nested", f"{codec}.parquet", options)
            read = f"'{self.convert(source, 'format=parquet')}/*.parquet'"
            self.same("nested", read)
        kept = ["day", "local", "instant", "clock", "wide", "numbers", "raw", "single"]
        got, wanted = self.types(read), self.types("nested")
        if [got[it] for it in kept] != [wanted[it] for it in kept]:
            sys.exit(f"the types {wanted} became {got}")

    def text_of_duckdb(self) -> None:
        for name, options, form in [
            ("a.csv", "header", "csv.zst"),
            ("b.csv.gz", "delimiter ';', new_line '\\r\\n'", "tsv"),
            ("c.tsv", "delimiter '\t', force_quote *", "csv.gz"),
            ("d.jsonl.zst", "format json", "csv"),
        ]:
            output = self.convert(self.export("flat", name, options), f"format={form}")
            self.same("flat", f"read_csv('{output}/part-*', all_varchar = true)")
        # DuckDB reads a long number in JSON as a float.
        self.db.sql("create table narrow as select * exclude (wide) from flat")
        output = self.convert(self.export("narrow", "flat.parquet", "format parquet"))
        as_text = dict.fromkeys(self.types("narrow"), "varchar")
        self.same("narrow", f"read_json('{output}/part-*', columns = {as_text})")

    def partitions(self) -> None:
        source = self.export("flat", "parts", "format parquet, partition_by (part)")
        output = self.convert(source, "format=parquet", "partition_by=part")
        self.same("flat", f"read_parquet('{output}/*/*', hive_partitioning = true)")
        plain = pq.read_table(output, partitioning=None)
        if (plain.num_rows, "part" in plain.column_names) != (ROWS, False):
            sys.exit(f"PyArrow finds {plain.num_rows} rows of {plain.column_names}")

    def files_of_pyarrow(self) -> None:
        last = datetime.datetime.fromisoformat("9999-12-31T23:59:59.999999")
        table = pa.table(
            {
                "text": pa.array(["a", None, "x\n2,y"]).dictionary_encode(),
                "price": [decimal.Decimal("-0.05"), None, decimal.Decimal("12.50")],
                "until": [last, None, last.replace(year=1500)],
                "grid": [[[1], [], None], None, []],
                "nothing": [None, None, None],
            }
        )
        cases: list[tuple[str, dict[str, object]]] = [
            ("plain", {"row_group_size": 1, "write_page_checksum": True}),
            ("second", {"data_page_version": "2.0", "compression": "zstd"}),
            ("spark", {"use_deprecated_int96_timestamps": True}),
        ]
        for name, options in cases:
            pq.write_table(table, self.folder / name, **options)
            back = pq.read_table(self.convert(self.folder / name, "format=parquet"))
            if back.to_pylist() != table.to_pylist():
                sys.exit(f"{name} came back as {back.to_pylist()}")
        texts = pa.table({"a": ["007", 'x\n"2",y', ""], "b": ["", "é", ";"]})
        pyarrow.csv.write_csv(texts, self.folder / "arrow.csv")
        (part,) = self.convert(self.folder / "arrow.csv").glob("part-*")
        if [
            json.loads(it) for it in part.read_text().splitlines()
        ] != texts.to_pylist():
            sys.exit(f"PyArrow's CSV became {part.read_text()}")


def main() -> None:
    check = Check(sys.argv[1], Path(sys.argv[2]))
    check.parquet_of_duckdb()
    check.text_of_duckdb()
    check.partitions()
    check.files_of_pyarrow()


if __name__ == "__main__":
    main()
