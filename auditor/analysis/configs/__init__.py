"""DeepSpeed and Accelerate configs: what they say, who reads them, and what is wrong with that."""
