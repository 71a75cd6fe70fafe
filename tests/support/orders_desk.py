"""What the workers of the test of many messages host."""

from dataclasses import dataclass

from covey import Actor, Agent, Budget, OnTopic, handler
from covey.testing import ScriptedModel
from support.effects import note


@dataclass
class Order:
    number: int


class Ledger(Actor):
    @handler
    async def book(self, order: Order) -> None:
        note(f"booked {order.number}")


desk = Agent("desk", model=ScriptedModel(lambda request: "done"), max_tokens=10)
# It has no key, so only the store keeps a message from starting a second run.
trigger = OnTopic(
    "orders.paid",
    Order,
    budget=Budget(name="orders", model_calls=10**9),
    durable=True,
    task=lambda order: str(order.number),
    scope=lambda order: f"tenant{order.number % 5}",
    conversation=lambda order: f"customer{order.number % 200}" if order.number % 4 == 0 else None,
)


async def setup(runtime):
    await runtime.subscribe("orders.paid", await runtime.spawn(Ledger), group="ledger", durable=True)
    await runtime.host(desk, triggers=[trigger])
