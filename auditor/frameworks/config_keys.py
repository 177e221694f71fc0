"""The keys that DeepSpeed and Accelerate know. A test compares them with the installed packages."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# By the keys that lead to each block. The blocks that are not listed are not checked.
DEEPSPEED_KEYS: dict[tuple[str, ...], frozenset[str]] = {
    (): _names("""
        activation_checkpointing aio autotuning bf16 bfloat16 checkpoint comet comms_logger communication_data_type
        compile csv_monitor data_efficiency data_parallel_size data_types dataloader_drop_last datastates_ckpt
        deterministic_mode disable_allgather disable_python_gc dump_state expert_parallel flops_profiler fp16
        gradient_accumulation_steps gradient_allreduce_op gradient_clipping gradient_predivide_factor hifloat8
        hybrid_engine log_level low_precision managed_gradient_accumulation memory_breakdown optimizer pipeline
        prescale_gradients quantization scheduler seq_parallel_communication_data_type sequence_parallel_size
        steps_per_print tensor_parallel tensorboard timers torch_autocast train_batch_size
        train_micro_batch_size_per_gpu use_data_before_expert_parallelism vocabulary_size wall_clock_breakdown wandb
        weight_quantization zero_allow_untested_optimizer zero_force_ds_cpu_optimizer zero_optimization
    """),
    ("zero_optimization",): _names("""
        allgather_bucket_size allgather_partitions allgather_sequential compute_grad_norm contiguous_gradients
        cpu_offload cpu_offload_param cpu_offload_use_pin_memory elastic_checkpoint enable_sanity_checks
        gather_16bit_weights_on_model_save ignore_unused_parameters leaf_module legacy_stage1 load_from_fp32_weights
        log_trace_cache_warnings max_live_parameters max_reuse_distance memory_efficient_linear
        model_persistence_threshold module_granularity_threshold offload_optimizer offload_param overlap_comm
        override_module_apply param_persistence_threshold parameter_alignment pipeline_loading_checkpoint
        prefetch_bucket_size reduce_bucket_size reduce_scatter reflow retain_gpu_grad_partition_until_step
        round_robin_gradients save_muon_momentum_buffer_in_memory stage stage3_allgather_sequential
        stage3_gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save stage3_max_live_parameters
        stage3_max_reuse_distance stage3_model_persistence_threshold stage3_module_granularity_threshold
        stage3_param_persistence_threshold stage3_prefetch_bucket_size stage3_use_all_reduce_for_fetch_params
        sub_group_size use_all_reduce_for_fetch_params use_multi_rank_bucket_allreduce zenflow zero_hpz_partition_size
        zero_quantized_gradients zero_quantized_nontrainable_weights zero_quantized_weights
    """),
    ("zero_optimization", "offload_param"): _names("buffer_count buffer_size device max_in_cpu nvme_path pin_memory"),
    ("zero_optimization", "offload_optimizer"): _names("""
        buffer_count cpuadam_cores_perc device fast_init nvme_path pin_memory pipeline_read pipeline_write ratio
        super_offload
    """),
    ("fp16",): _names("""
        auto_cast consecutive_hysteresis enabled fp16_master_weights_and_grads hysteresis initial_scale_power
        loss_scale loss_scale_window min_loss_scale
    """),
    **dict.fromkeys(
        (("bf16",), ("bfloat16",)),
        _names("bf16_master_weights_and_grads bf16_optimizer_states check_grad_overflow enabled immediate_grad_update"),
    ),
    ("optimizer",): _names("legacy_fusion params type"),
    ("scheduler",): _names("params type"),
    ("activation_checkpointing",): _names("""
        contiguous_memory_optimization cpu_checkpointing number_checkpoints partition_activations profile
        synchronize_checkpoint_boundary
    """),
    ("flops_profiler",): _names(
        "detailed enabled module_depth output_file profile_step recompute_fwd_factor top_modules"
    ),
    **dict.fromkeys((("tensorboard",), ("csv_monitor",)), _names("enabled job_name output_path")),
    ("wandb",): _names("enabled group project team"),
}

# The release from which a block rejects a key that it does not know. The others ignore it.
DEEPSPEED_STRICT_SINCE = {
    "zero_optimization": "0.7.0",
    **dict.fromkeys(("tensorboard", "csv_monitor", "wandb"), "0.8.1"),
    **dict.fromkeys(("fp16", "bf16", "bfloat16"), "0.17.1"),
}

# The release from which each of these raises.
DEEPSPEED_REMOVED = {
    **dict.fromkeys(("nebula", "compression_training", "quantize_training", "sparse_attention"), "0.19.7"),
    **dict.fromkeys(("amp", "sparse_gradients", "eigenvalue", "elasticity", "graph_harvesting"), "0.19.8"),
    **dict.fromkeys(("curriculum_learning", "progressive_layer_drop"), "0.19.8"),
    "zero_optimization.mics_shard_size": "0.19.7",
    "zero_optimization.mics_hierarchical_params_gather": "0.19.7",
    "zero_optimization.zeropp_loco_param": "0.19.8",
    "zero_optimization.cpu_offload_params": "0.7.0",
    "zero_optimization.find_unused_parameters": "0.7.0",
}

# From here on DeepSpeed opens a file as Hjson.
DEEPSPEED_LENIENT_SINCE = "0.8.1"
# From here on it refuses to offload an optimizer that is not one of these.
DEEPSPEED_CPU_OPTIMIZERS_SINCE = "0.8.3"
DEEPSPEED_CPU_OPTIMIZERS = ("DeepSpeedCPUAdam", "DeepSpeedCPULion")

# Keys that no other kind of config has.
DEEPSPEED_MARKS = (
    "zero_optimization",
    "zero_optimisation",
    "train_micro_batch_size_per_gpu",
    "zero_allow_untested_optimizer",
    "wall_clock_breakdown",
    "steps_per_print",
    "prescale_gradients",
)

# DeepSpeed's own flag for its config, and that of Transformers.
DEEPSPEED_CONFIG_FLAGS = ("--deepspeed_config", "--deepspeed-config", "--deepspeed")
DEEPSPEED_BATCH_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
# Of DeepSpeed's and Accelerate's keys, those that decide what is learnt or how much memory it takes.
DECISIVE_KEYS = frozenset(DEEPSPEED_BATCH_KEYS) | _names("""
    betas bf16 bfloat16 cpu_checkpointing cpu_offload cpu_offload_param deepspeed_config_file device enabled eps fp16
    fsdp_activation_checkpointing fsdp_auto_wrap_policy fsdp_cpu_ram_efficient_loading fsdp_min_num_params
    fsdp_offload_params fsdp_reshard_after_forward fsdp_sharding_strategy fsdp_state_dict_type
    fsdp_sync_module_states fsdp_transformer_layer_cls_to_wrap fsdp_version gradient_clipping lr momentum
    offload_optimizer offload_optimizer_device offload_param offload_param_device optimizer params
    partition_activations scheduler stage stage3_gather_16bit_weights_on_model_save torch_autocast type weight_decay
    zero3_init_flag zero3_save_16bit_model zero_optimization zero_stage
""")

ACCELERATE_KEYS: dict[tuple[str, ...], frozenset[str]] = {
    (): _names("""
        command_file commands compute_environment debug deepspeed_config distributed_type downcast_bf16 dynamo_backend
        dynamo_config enable_cpu_affinity fp16 fp8_config fsdp_config gpu_ids machine_rank main_process_ip
        main_process_port main_training_function megatron_lm_config mixed_precision mpirun_config num_machines
        num_processes parallelism_config rdzv_backend same_network tpu_env tpu_name tpu_use_cluster tpu_use_sudo tpu_vm
        tpu_zone use_cpu
    """),
    ("deepspeed_config",): _names("""
        deepspeed_config_file deepspeed_exclusion_filter deepspeed_hostfile deepspeed_inclusion_filter
        deepspeed_moe_layer_cls_names deepspeed_multinode_launcher gradient_accumulation_steps gradient_clipping
        offload_optimizer_device offload_optimizer_nvme_path offload_param_device offload_param_nvme_path
        zero3_init_flag zero3_save_16bit_model zero_stage
    """),
    ("fsdp_config",): _names("""
        fsdp_activation_checkpointing fsdp_activation_checkpointing_offload fsdp_auto_wrap_policy
        fsdp_backward_prefetch fsdp_cpu_ram_efficient_loading fsdp_forward_prefetch fsdp_min_num_params
        fsdp_offload_params fsdp_reshard_after_forward fsdp_sharding_strategy fsdp_state_dict_type
        fsdp_sync_module_states fsdp_transformer_layer_cls_to_wrap fsdp_use_orig_params fsdp_version
    """),
}
# Keys that some releases had. Which ones is not tracked, so they are left alone.
ACCELERATE_FORMER_KEYS = _names("""
    command ipex_config tp_config tpu_cluster xpu_config fsdp_backward_prefetch_policy offload_params
""")

# These choose the backend, whatever `distributed_type` says.
ACCELERATE_BACKEND_FLAGS = {
    "use_deepspeed": "DEEPSPEED",
    "use_fsdp": "FSDP",
    "multi_gpu": "MULTI_GPU",
    "use_megatron_lm": "MEGATRON_LM",
    "tpu": "XLA",
    "cpu": "NO",
}
# Where Accelerate puts its own options in the DeepSpeed config that it writes.
ACCELERATE_TO_DEEPSPEED = {
    "zero_stage": "zero_optimization.stage",
    "offload_optimizer_device": "zero_optimization.offload_optimizer.device",
    "offload_param_device": "zero_optimization.offload_param.device",
    "offload_optimizer_nvme_path": "zero_optimization.offload_optimizer.nvme_path",
    "offload_param_nvme_path": "zero_optimization.offload_param.nvme_path",
    "zero3_save_16bit_model": "zero_optimization.stage3_gather_16bit_weights_on_model_save",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "gradient_clipping": "gradient_clipping",
}
# From here on it raises if its file has one of those, or `mixed_precision`, beside `deepspeed_config_file`.
ACCELERATE_ONE_HOME_SINCE = "0.16.0"

# The argument of `TrainingArguments` that each of DeepSpeed's keys must equal.
MUST_MATCH = {
    "train_micro_batch_size_per_gpu": "per_device_train_batch_size",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "gradient_clipping": "max_grad_norm",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.eps": "adam_epsilon",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
}
TRAINING_ARGUMENTS = (
    *dict.fromkeys(MUST_MATCH.values()),
    *("adam_beta1", "adam_beta2", "fp16", "bf16", "fp16_full_eval", "bf16_full_eval", "auto_find_batch_size"),
)

# Lightning detects SLURM, and checks its own counts, by these.
LIGHTNING_SLURM_VARIABLES = ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NAME")
