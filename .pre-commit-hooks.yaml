- id: training-auditor
  name: training-auditor
  description: Finds memory and process mistakes in PyTorch training code, without running it.
  entry: audit scan
  language: python
  types_or: [python, jupyter]
  # A scan follows jobs across files, and has its own worker processes.
  require_serial: true
- id: training-auditor-configs
  name: training-auditor (configs and launch scripts)
  description: Checks training configs and launch scripts, with the jobs that use them.
  entry: audit scan
  language: python
  # Most JSON is data, so it is picked by name.
  files: '(?i)\.(sh|slurm|sbatch|ya?ml)$|(^|/|_)(ds|deepspeed|zero)[^/]*\.json$'
  require_serial: true
