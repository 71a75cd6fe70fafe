"""The `Store` protocol on top of a `Database`, for both SQLite and PostgreSQL."""

from covey.runtime._store import InboxStore, JournalStore, RecordStore, RunIndex
from covey.runtime.stores._database import Database
from covey.runtime.stores._schema import runs_table
from covey.runtime.stores._sql_leases import SQLLeases
from covey.runtime.stores._sql_messages import SQLMessages
from covey.runtime.stores._sql_queue import SQLQueue
from covey.runtime.stores._sql_records import SQLRecords
from covey.runtime.stores._sql_runs import SQLInbox, SQLIndex, SQLJournal


class SQLStore:
    shared = True

    def __init__(self, url: str, database: Database) -> None:
        self.url = url
        self.journal: JournalStore = SQLJournal(database)
        self.leases, self.link = SQLLeases(database), database.link
        self.inbox: InboxStore = SQLInbox(database)
        self.index: RunIndex = SQLIndex(database)
        self.records: RecordStore = SQLRecords(database)
        self.queue, self.messages = SQLQueue(database), SQLMessages(database)
        self.database = database

    async def open(self, *, read_only: bool = False) -> None:
        self.database.read_only = read_only
        await self.database.open()
        if read_only:
            self.index = SQLIndex(self.database, await self.database.read(runs_table))

    async def close(self) -> None:
        for part in (self.leases, self.queue, self.messages):
            await part.drain()
        await self.database.close()
