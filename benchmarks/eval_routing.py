"""The demo's router in front of desks that answer at once, and Banking77 as cases for it.

    python benchmarks/eval_routing.py routing.jsonl
    covey eval benchmarks/eval_routing.py:team routing.jsonl --sample 500 --min 0 --save routing.json
    covey eval benchmarks/eval_routing.py:worse routing.jsonl --sample 500 --baseline routing.json

Banking77 has 77 intents and the demo has six desks. The map between them is model-labelled, and leaves out the
intents that no desk is meant for, such as top-ups, exchange and identity checks. The questions and their intents are by
Casanueva and others (PolyAI, 2020), under CC BY 4.0.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import covey.demo
from covey import Context, CustomAgent, Message, Router, Swarm
from covey.evals import Case, add_cases

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "banking77" / "train.csv"
INTENTS = {
    "payments": """transaction_charged_twice extra_charge_on_statement card_payment_fee_charged request_refund
        Refund_not_showing_up pending_card_payment reverted_card_payment? cash_withdrawal_charge""",
    "transfers": """transfer_not_received_by_recipient pending_transfer failed_transfer declined_transfer
        cancel_transfer transfer_timing balance_not_updated_after_bank_transfer""",
    "cards": "card_not_working contactless_not_working pin_blocked change_pin card_about_to_expire",
    "security": "lost_or_stolen_card compromised_card",
}


async def own_name(messages: Sequence[Message], ctx: Context) -> str:
    return ctx.agent


def before_instant_desks(router: Router) -> Swarm:
    return Swarm([router, *(CustomAgent(desk, own_name) for desk in router.hands_off_to)], name="bank")


router = covey.demo.team.members[0]
team = before_instant_desks(router)
worse = before_instant_desks(
    Router("router", {desk: texts[:1] for desk, texts in router.routes.items()}, fallback=router.fallback)
)
"""The same router with only the first example of each desk."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new JSON Lines file for the cases")
    parser.add_argument("--data", type=Path, default=DATA, help="Banking77's train.csv")
    options = parser.parse_args()
    if not options.data.is_file():
        parser.error(f"{options.data} does not exist. Give --data the path of Banking77's train.csv.")
    desks = {intent: desk for desk, intents in INTENTS.items() for intent in intents.split()}
    with options.data.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["category"] in desks]
    add_cases(options.out, [Case(task=row["text"], agent=desks[row["category"]]) for row in rows])
    print(f"Wrote {len(rows):,} cases from {len(desks)} intents to {options.out}.")


if __name__ == "__main__":
    main()
