"""Real runs give the rules on loaders, workers and evaluation their verdicts."""

import pytest

from tests.dryrun.harness import line_of, write
from tests.virtual.harness import dry_run


def verdicts(audit):
    assert not [note for note in audit.run.notes if "could not" in note]
    return {(finding.rule, finding.line): finding.verdict for finding in audit.findings}


def evidence(audit, line):
    return " ".join(each.text for finding in audit.findings if finding.line == line for each in finding.evidence)


@pytest.mark.slow
def test_loaders_that_ranks_and_workers_read_alike(tmp_path):
    (tmp_path / "many.txt").write_text("".join(f"{number:0300}\n" for number in range(200_000)))
    (tmp_path / "few.txt").write_text("".join(f"{number}\n" for number in range(16)))
    script = write(
        tmp_path,
        """
        import os
        import torch
        import torch.distributed as dist
        from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

        class Many(Dataset):
            def __init__(self):
                self.lines = open("many.txt").readlines()
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return len(self.lines[index])

        class Few(Many):
            def __init__(self):
                self.lines = open("few.txt").readlines()

        class Stream(IterableDataset):
            def __iter__(self):
                for number in range(2):
                    yield torch.full((2,), float(number + dist.get_rank()))

        def to_gpu(samples):
            return torch.tensor(samples).cuda()

        def fit(model, loader):
            for batch in loader:
                model(torch.as_tensor(batch[0]).cuda()).sum().backward()

        def main():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group("nccl")
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
            rows = TensorDataset(torch.arange(32.0).view(16, 2))
            fit(model, DataLoader(rows, batch_size=8))
            fit(model, DataLoader(rows, batch_size=8, shuffle=True))
            own = TensorDataset(torch.ones(16, 2) * os.getpid())
            fit(model, DataLoader(own, batch_size=8))
            fit(model, DataLoader(Stream(), num_workers=2))
            for corpus in (Many(), Few()):
                list(DataLoader(corpus, num_workers=4))
            try:
                list(DataLoader(range(2), num_workers=1, collate_fn=to_gpu))
            except RuntimeError:
                pass
            torch.optim.SGD(model.parameters()).step()

        if __name__ == "__main__":
            main()
        """,
    )
    audit = dry_run(script, steps=1, whole_epochs=True)
    ordered, shuffled, stream = (line_of(script, text) for text in ("rows, batch_size=8)", "shuffle", "(Stream()"))
    assert verdicts(audit) == {
        ("missing-distributed-sampler", ordered): "confirmed",
        ("missing-distributed-sampler", shuffled): "confirmed",
        ("missing-distributed-sampler", line_of(script, "(own,")): "not-reproduced",
        ("missing-distributed-sampler", stream): "confirmed",
        ("dataset-copy-on-access", line_of(script, "many.txt")): "confirmed",
        ("dataset-copy-on-access", line_of(script, "few.txt")): "not-reproduced",
        ("cuda-in-dataloader-worker", line_of(script, "(samples).cuda")): "confirmed",
    }
    assert "the same two batches" in evidence(audit, ordered)
    assert "draws all 16 samples" in evidence(audit, shuffled)
    assert "workers gave the same batch" in evidence(audit, stream)
    assert "200,000 records" in evidence(audit, line_of(script, "many.txt"))
    assert "Cannot re-initialize CUDA in forked subprocess" in evidence(audit, line_of(script, "(samples).cuda"))


def test_a_spawned_child_that_runs_the_script_again(tmp_path):
    source = """
        import multiprocessing

        child = multiprocessing.get_context({}).Process(target=print)
        child.start()
        child.join()
        """
    spawned = dry_run(write(tmp_path, source.format('"spawn"')), backend="cpu", devices=1)
    assert [(each.rule, each.verdict) for each in spawned.findings] == [("spawn-without-main-guard", "confirmed")]

    forked = dry_run(write(tmp_path, source.format("")), backend="cpu", devices=1)
    assert [(each.severity, each.verdict) for each in forked.findings] == [("note", "not-exercised")]
    assert "were forked" in forked.findings[0].evidence[0].text


@pytest.mark.slow
def test_the_logits_that_an_evaluation_keeps(tmp_path):
    script = write(
        tmp_path,
        """
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

        def main():
            model = GPT2LMHeadModel(GPT2Config(vocab_size=128, n_embd=8, n_layer=1, n_head=1))
            rows = [{"input_ids": torch.arange(6), "labels": torch.arange(6)}] * 40
            args = TrainingArguments("out", per_device_eval_batch_size=4, report_to=[])
            kept = Trainer(model, args, compute_metrics=lambda result: {})
            kept.evaluate(rows)
            reduced = Trainer(model, args, compute_metrics=lambda result: {})
            exec("reduced.preprocess_logits_for_metrics = lambda logits, labels: logits.argmax(-1)")
            reduced.evaluate(rows)

        if __name__ == "__main__":
            main()
        """,
    )
    audit = dry_run(script, backend="cpu", devices=1)
    assert verdicts(audit) == {
        ("eval-logits-accumulated", line_of(script, "kept =")): "confirmed",
        ("eval-logits-accumulated", line_of(script, "reduced =")): "not-reproduced",
    }
    assert "4 x 6 x 128 from the first batch, 12,288 B. All 10 batches" in evidence(audit, line_of(script, "kept ="))
