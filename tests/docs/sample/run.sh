#!/bin/bash
torchrun --nproc_per_node "${1:-2}" train.py
