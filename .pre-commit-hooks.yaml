- id: training-auditor
  name: training-auditor
  description: Finds memory and process mistakes in PyTorch training code, without running it.
  entry: audit scan
  language: python
  types: [python]
  # A scan follows jobs across files, and has its own worker processes.
  require_serial: true
