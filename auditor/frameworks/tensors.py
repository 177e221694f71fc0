"""What tensor methods and `torch` functions do to the autograd graph. Any other operation on a tensor keeps it."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They give a Python or NumPy value.
NOT_TENSORS = _names(
    """
    item tolist numpy size dim ndimension numel nelement element_size stride data_ptr get_device is_contiguous
    is_floating_point is_complex is_tensor equal allclose keys register_hook retain_grad storage untyped_storage
    shape ndim dtype device is_cuda requires_grad grad_fn layout nbytes is_leaf finfo iinfo Size Generator
    manual_seed seed initial_seed is_grad_enabled get_num_threads set_num_threads set_printoptions get_default_dtype
    set_default_dtype set_default_device set_default_tensor_type set_float32_matmul_precision
    use_deterministic_algorithms autocast
    """
)

# They give a tensor with no graph.
WITHOUT_GRAPH = _names(
    """
    detach detach_ data grad argmax argmin argsort argwhere nonzero count_nonzero eq ne lt le gt ge greater less
    greater_equal less_equal not_equal isnan isinf isfinite isclose isin any all logical_and logical_or logical_not
    logical_xor long int short char byte bool bincount bucketize searchsorted histc multinomial unique one_hot indices
    sample
    """
)

# They make a new tensor, on the device that `device=` names.
FACTORIES = _names(
    """
    tensor zeros ones empty full rand randn randint randperm arange linspace logspace eye from_numpy zeros_like
    ones_like empty_like full_like rand_like randn_like randint_like new_zeros new_ones new_empty new_full new_tensor
    hann_window hamming_window tril_indices triu_indices Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor
    LongTensor IntTensor ShortTensor ByteTensor BoolTensor
    """
)

# They give values and indices: the first group always, the second when a dimension is given.
ALWAYS_PAIRS = _names("topk sort kthvalue mode cummax cummin")
PAIRS_ALONG_A_DIMENSION = _names("max min median")

# They give one tensor with all the values of several.
JOINS = _names("cat concat concatenate hstack vstack")

# Other libraries' functions whose result has the graph of the tensor that they are given.
DIFFERENTIABLE_FUNCTIONS = tuple(
    f"{module}.{name}"
    for module, names in {
        "horovod.torch": "allreduce allgather broadcast",
        "torch.distributed.nn": "all_reduce broadcast reduce",
        "torch.distributed.nn.functional": "all_reduce broadcast reduce",
        "timm.utils": "reduce_tensor",
        "timm.utils.distributed": "reduce_tensor",
        "torchvision.ops": "sigmoid_focal_loss generalized_box_iou_loss complete_box_iou_loss distance_box_iou_loss",
        "torchvision.transforms.functional": "resize normalize center_crop crop",
        "pytorch_msssim": "ssim ms_ssim",
    }.items()
    for name in names.split()
)

# They keep every value of their tensor.
SAME_VALUES = _names("detach cpu clone contiguous float half")

# They take numbers or predictions from a model's output.
READ_OUT = _names("item tolist numpy detach argmax max topk")

# They make a tensor that holds no data.
MADE_UP = _names("zeros ones empty full rand randn randint")

# Without a dimension they give one number.
REDUCTIONS = _names("mean sum norm std var max min")

# Only tensors have these methods, so calling one shows that a value is a tensor.
TELLTALE_METHODS = _names(
    "detach unsqueeze permute contiguous clone view view_as type_as expand expand_as softmax log_softmax sigmoid"
)

# Common to tensors and arrays: they keep a graph if there is one.
ARITHMETIC_METHODS = _names(
    "mean sum float half double cpu reshape flatten squeeze abs sqrt exp log pow square norm div mul add sub repeat"
)

# Fields of a model's output that come straight from its forward pass.
MODEL_OUTPUTS = _names("loss logits last_hidden_state hidden_states pooler_output")

GRAD_SWITCHES = _names("no_grad inference_mode set_grad_enabled")

# Only models have these methods.
MODEL_METHODS = _names("parameters named_parameters train eval modules named_modules children named_children")

# Methods and submodules of a model that run its layers, and leave the grad mode as it is.
FORWARD_METHODS = _names(
    """
    encode_image encode_text forward_features forward_head get_image_features get_text_features module backbone
    encoder decoder visual features classifier
    """
)

# Each call adds one more hook, and returns the handle that removes it.
HOOK_METHODS = _names(
    """
    register_forward_hook register_forward_pre_hook register_backward_hook register_full_backward_hook
    register_full_backward_pre_hook register_hook register_post_accumulate_grad_hook
    """
)

# Where a module keeps its hooks.
HOOK_TABLES = _names("_forward_hooks _forward_pre_hooks _backward_hooks _backward_pre_hooks")

FUNCTION_MODULES = _names("torch torch.nn.functional torch.linalg torch.special torch.fft torch.nn.utils.rnn einops")
