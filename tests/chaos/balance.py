"""The balance workload: jobs that each add to an account in their own transaction."""

from collections import Counter
from dataclasses import dataclass

from tests.chaos.app import LoopDeposit, ThreadDeposit
from tests.chaos.outages import insist
from tests.support.queries import query

ACCOUNTS = 500
TABLES = f"""
    create table accounts (id integer primary key, balance bigint not null);
    insert into accounts select generate_series(0, {ACCOUNTS - 1}), 0;
    create table entries (number integer, kind text); -- with no key, so that a repeat would show
    create table rounds (first_number integer primary key);
"""


@dataclass
class Books:
    deposits: list
    runs: list
    balances: dict
    entries: Counter

    def problems(self):
        due = Counter()
        for deposit in self.deposits:
            due[deposit.account] += deposit.amount
        problems = [
            f"account {account} holds {balance}, and should hold {due[account]}"
            for account, balance in self.balances.items()
            if balance != due[account]
        ]
        expected = {(deposit.number, "deposit") for deposit in self.deposits}
        expected |= {(deposit.number, "receipt") for deposit in self.deposits if deposit.wants_receipt}
        return problems + [
            f"the {kind} of job {number} was committed {self.entries[number, kind]} times"
            for number, kind in sorted(expected | self.entries.keys())
            if self.entries[number, kind] != ((number, kind) in expected)
        ]

    def summary(self):
        stumbles = sum(run.error == "Stumble" for run in self.runs)
        return {
            "runs": len(self.runs),
            "rolled back as planned": stumbles,
            "rolled back by faults": len(self.runs) - stumbles - len(self.deposits),
            "sum dispatched": sum(deposit.amount for deposit in self.deposits),
            "sum of balances": sum(self.balances.values()),
        }


class BalanceWorkload:
    def __init__(self, stage, queue, random):
        self.made = 0
        self._deposits = []
        self._stage = stage
        self._queue = queue
        self._random = random
        query(stage.direct_url, TABLES)

    def produce_some(self):
        count = min(50, self._stage.settings.jobs - self.made)
        deposits = [self._deposit() for _ in range(count)]
        insist(self._send, deposits, self._random.random() < 0.25)

    def finish(self):
        """Nothing is left to undo."""

    def plant_loss(self):
        """Books a deposit that never reaches the store."""
        self._deposit()

    def gather(self, queue, runs):
        url = self._stage.direct_url
        balances = dict(query(url, "select id, balance from accounts"))
        return Books(self._deposits, runs, balances, Counter(query(url, "select number, kind from entries")))

    def _deposit(self):
        random = self._random
        self.made += 1
        kind = random.choice([ThreadDeposit, LoopDeposit])
        deposit = kind(
            self.made,
            fate="stumbles" if random.random() < 0.02 else "succeeds",
            seconds=random.uniform(0.002, 0.1) if random.random() < 0.2 else 0,
            account=random.randrange(ACCOUNTS),
            amount=random.randint(1, 1_000_000),
            wants_receipt=kind is ThreadDeposit and random.random() < 0.2,
        )
        self._deposits.append(deposit)
        return deposit

    def _send(self, deposits, as_batch):
        """Safe to repeat after a lost reply, since the round's row commits with its jobs."""
        with self._queue.transaction() as connection:
            mark = "insert into rounds values (%s) on conflict do nothing"
            if connection.execute(mark, [deposits[0].number]).rowcount:
                (self._queue.batch if as_batch else self._queue.dispatch_many)(deposits)
