"""Creating and upgrading a set of tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from covey.runtime._errors import StoreError
from covey.runtime.stores._database import Session

_TABLE_EXISTS = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = ?",
    "postgres": "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()",
}


def table_exists(session: Session, name: str) -> bool:
    return bool(session.rows(_TABLE_EXISTS[session.dialect], name))


@dataclass(frozen=True, slots=True)
class Schema:
    """Tables that are versioned together. Their version is the number of `migrations` that have been applied.

    The first migration creates `version_table`, and the statement `set_version` records a version in it.
    """

    name: str
    version_table: str
    set_version: str
    migrations: Sequence[Callable[[Session], None]]

    def is_current(self, session: Session, label: str) -> bool:
        """Whether there is nothing to migrate. This only reads, so opening a database does not wait for its writers."""
        return self._version(session, label) == len(self.migrations)

    def check_exists(self, session: Session, label: str) -> None:
        if not self._version(session, label):
            raise StoreError(f"{label} has no tables of Covey's. Check its URL.")

    def migrate(self, session: Session, label: str) -> None:
        """Apply the missing migrations in the caller's transaction. `label` names the database in errors."""
        session.lock([self.name.encode()])
        for applied in range(self._version(session, label), len(self.migrations)):
            self.migrations[applied](session)
            session.execute(self.set_version, applied + 1)

    def _version(self, session: Session, label: str) -> int:
        if not table_exists(session, self.version_table):
            return 0
        version: int = session.rows(f"SELECT coalesce(max(version), 0) FROM {self.version_table}")[0][0]
        if version > len(self.migrations):
            raise StoreError(
                f"{label} has {self.name} version {version}, and this Covey reads up to version "
                f"{len(self.migrations)}. Upgrade Covey to open it."
            )
        return version
