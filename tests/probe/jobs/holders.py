"""One training loop with many ways of keeping tensors: some leak, and some only look as if they do."""

import collections
import dataclasses

import torch

HISTORY = []


@dataclasses.dataclass(slots=True)
class Record:
    output: torch.Tensor


class Touchy(list):
    def __iter__(self):
        raise SystemExit("the probe ran the job's code")

    __len__ = __reversed__ = __iter__
    expensive = property(__iter__)

    def __getattr__(self, name):
        raise SystemExit("the probe ran the job's code")


class Base(torch.nn.Linear):
    def __init__(self):
        super().__init__(16, 250)
        self.outputs = []
        self.records = []
        self.by_name = collections.defaultdict(list)
        self.register_buffer("bank", torch.empty(0))
        self.recent = collections.deque(maxlen=50)
        self.this_epoch = []
        self.replay = []
        self.pool = []
        self.numbers = []
        self.rare = []
        self.cache = {}
        self.touchy = Touchy([torch.ones(1)])

    def end_epoch(self):
        self.this_epoch.clear()


class Model(Base):
    pass


def remember(value, seen=[]):  # noqa: B006
    seen.append(value)


def train_one_epoch(model, optimizer, critic):
    losses = []
    for step in range(100):
        # The batches get longer, and the epoch's own list grows, and neither is a leak.
        longer = torch.rand(step + 1, 16)
        output = model(longer[:1])
        loss = output.sum()
        loss.backward()
        optimizer.step()
        critic.step()
        losses.append(torch.zeros(1000))
        yield step, output.detach()[0], loss


def main():
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    critic = torch.optim.SGD(model.parameters(), lr=0.1)
    total, detached_sum, plain_sum = 0, 0, 0.0
    for _ in range(10):
        for step, output, loss in train_one_epoch(model, optimizer, critic):
            model.outputs.append(output.repeat(2))
            model.records.append(Record(output.repeat(3)))
            model.by_name["train"].append(output.repeat(4))
            model.bank = torch.cat([model.bank, output.repeat(5)])
            HISTORY.append(output.repeat(6))
            remember(output.repeat(7))
            model.cache[step] = output.repeat(8)
            model.recent.append(output.repeat(9))
            model.this_epoch.append(output.repeat(10))
            model.replay.append(output.repeat(11))
            if len(model.replay) > 1000:
                del model.replay[0]
            if step < 50:
                model.pool.append(output.repeat(12))
            model.numbers.append(loss.item())
            if step % 50 == 0:
                model.rare.append(output.clone())
            if step > 50:
                model.outputs.append(loss)
            total += model(torch.rand(256, 16)).sum()
            detached_sum += loss.detach()
            plain_sum += loss.item()
        model.end_epoch()


main()
