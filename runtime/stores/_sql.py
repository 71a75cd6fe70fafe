"""The `Store` protocol on top of a `Database`, for both SQLite and PostgreSQL."""

from covey.runtime._store import InboxStore, JournalStore, LeaseStore, RecordStore, RunIndex
from covey.runtime.stores._database import Database
from covey.runtime.stores._schema import runs_table
from covey.runtime.stores._sql_records import SQLRecords
from covey.runtime.stores._sql_runs import SQLInbox, SQLIndex, SQLJournal, SQLLeases


class SQLStore:
    shared = True

    def __init__(self, url: str, database: Database) -> None:
        self.url = url
        self.journal: JournalStore = SQLJournal(database)
        self.leases: LeaseStore = SQLLeases(database)
        self.inbox: InboxStore = SQLInbox(database)
        self.index: RunIndex = SQLIndex(database)
        self.records: RecordStore = SQLRecords(database)
        self._database = database

    async def open(self, *, read_only: bool = False) -> None:
        self._database.read_only = read_only
        await self._database.open()
        if read_only:
            self.index = SQLIndex(self._database, await self._database.read(runs_table))

    async def close(self) -> None:
        await self._database.close()
