"""The fix of `retained-graph` calls `detach` on tensors only."""

from auditor.pipeline.scanning import scan

SCRIPT = """\
import torch
model = torch.nn.Linear(2, 2)
for epoch in range(100):
    appended, extended, added, by_index = [], [], [], {}
    for index, batch in enumerate(torch.utils.data.DataLoader([])):
        loss = model(batch).mean()
        loss.backward()
        several = [loss]
        appended.append(loss)
        extended.extend(several)
        added = added + several
        by_index[index] = loss
"""


def test_a_list_of_tensors_is_not_detached_as_if_it_were_one(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    findings = scan([tmp_path], root=tmp_path, jobs=1).findings

    patched = {finding.subject: finding.patch is not None for finding in findings}
    assert patched == {"appended": True, "extended": False, "added": False, "by_index": True}
