"""Entities and relations for passages, from rules alone or with a model's help."""

from collections.abc import Sequence

from anyio.to_thread import run_sync

from covey.agents.core._errors import OutputError
from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.members._agent import Agent
from covey.agents.memory._entities import INSTRUCTIONS, Extraction, by_rules, with_model
from covey.agents.memory._model_runs import AT_ONCE, ModelRuns
from covey.agents.models._model import Model


class Extractor:
    """Used for one sync. Where the model's output is unusable, the rules alone are used."""

    def __init__(self, model: str | Model | None, runs: ModelRuns) -> None:
        self.name = "rules" if model is None else model if isinstance(model, str) else model.name
        self._runs = runs
        self._agent = Agent("extractor", model=model, instructions=INSTRUCTIONS, output=Extraction) if model else None

    async def extract(self, texts: Sequence[str]) -> list[Extraction]:
        if self._agent is None:
            return await run_sync(lambda: [by_rules(text) for text in texts])
        graphs: dict[str, Extraction] = {}
        waiting = iter(dict.fromkeys(texts))

        async def work(agent: Agent[Extraction]) -> None:
            for text in waiting:
                graphs[text] = await self._ask(agent, text)

        endings = await gather([work(self._agent) for _ in range(AT_ONCE)], until=lambda _, error: error is not None)
        raise_first(endings.values())
        return [graphs[text] for text in texts]

    async def _ask(self, agent: Agent[Extraction], text: str) -> Extraction:
        result = await self._runs.run(agent, text)
        try:
            return with_model(text, result.output)
        except OutputError:
            self._runs.misses += 1
            return by_rules(text)
