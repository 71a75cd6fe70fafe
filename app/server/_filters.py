"""The filters on runs that the server and the inspector both take."""

from typing import Annotated, TypeVar

from pydantic import AwareDatetime, BeforeValidator, Field
from starlette.requests import Request

from covey.runtime._labels import read_labels
from covey.runtime._names import LONGEST_ID
from covey.runtime._run_record import Status
from covey.server._http import Query, read_query


class RunFilter(Query):
    """Its fields are arguments of `Runs.list`. A query has `label=NAME=VALUE` once for each label."""

    status: Status | None = None
    conversation: Annotated[str, Field(max_length=LONGEST_ID)] | None = None
    labels: Annotated[dict[str, str], BeforeValidator(read_labels)] = Field({}, validation_alias="label")
    since: AwareDatetime | None = None
    before: AwareDatetime | None = None


F = TypeVar("F", bound=RunFilter)


def read_filter(request: Request, kind: type[F]) -> F:
    return read_query(request, kind, label=request.query_params.getlist("label"))
