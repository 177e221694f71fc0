"""Questions about what is wrong with a DeepSpeed or Accelerate config."""
