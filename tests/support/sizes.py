"""How much a SQL store holds, read past Covey."""

import sqlite3
from contextlib import closing

import psycopg


def blob_sizes(url: str) -> list[int]:
    return sorted(size for (size,) in _rows(url, "SELECT length(data) FROM covey_blobs"))


def bytes_stored(url: str) -> int:
    tables = "covey_events", "covey_records", "covey_blobs"
    return sum(size for table in tables for (size,) in _rows(url, f"SELECT length(data) FROM {table}"))


def _rows(url: str, query: str) -> list[tuple[int]]:
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url) if path == url else sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()
