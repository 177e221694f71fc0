"""Every guess from a name that a user chose. A library's own names are facts, and are in its table or stub.

A finding that rests on one of these has the doubt `guessed`.
"""

import re
from functools import cache

from auditor.frameworks.sharding import ABOUT_CHECKPOINTING

# What projects call the global rank. It is used where the assignment was not seen.
RANK_NAMES = frozenset({"rank", "world_rank"})


# What they call a flag or a function that is true on the first rank only.
FIRST_RANK_NAMES = frozenset(
    {"is_master", "is_primary", "is_rank_zero", "is_main", "is_chief", "is_master_process", "master_process"}
)


# A word that may tell one rank from another.
RANK_WORDS = re.compile(
    r"(?<!lora_)(?<!low_)rank(?!ing|ed|s\b)|master|chief|primary|leader|(^|_)main(_|$)|process_(index|zero|id)"
    r"|global_zero|should_(save|log)|(proc|gpu|node|worker|device|task|shard|replica)_?(id|idx|index)$|^gpu$",
    re.IGNORECASE,
)


# A function that the scan cannot read, after which the ranks agree on its arguments and its result.
REDUCING_WORDS = re.compile(r"reduce|gather|sync|broadcast|^compute$|dist_|_across_|all_?(sum|mean|max|min)", re.I)


# In an exception's handler: it is about running out of memory.
OUT_OF_MEMORY_WORDS = re.compile(r"out ?of ?memory|\boom\b|_oom|oom_", re.IGNORECASE)


# An object of unknown class that is a framework's trainer, or the `TrainerControl` of one.
TRAINER_WORDS = re.compile("trainer|control", re.IGNORECASE)


# A method of an object of unknown class that makes a whole training step.
TRAINING_STEP_NAMES = frozenset({"train_step", "training_step", "train_on_batch", "train_batch", "optimize_parameters"})


# A function of the project's that turns gradient checkpointing on.
TURNS_CHECKPOINTING_ON = re.compile(rf"(set|enable)_(?:{ABOUT_CHECKPOINTING.pattern})(ing)?")


@cache
def hints_at_rank(name: str) -> bool:
    return bool(RANK_WORDS.search(name))


# A variable or a class that gives batches when it is iterated.
LOADER_NAME = re.compile(r"loader|batches|(^|_)dl$", re.IGNORECASE)


# What a library's object is usually called, and the kind of receiver in `collectives.METHODS` that it then is.
RECEIVER_NAMES = {
    "accelerator": "accelerator",
    "fabric": "fabric",
    "strategy": "strategy",
    "training_type_plugin": "strategy",
    "pl_module": "lightning module",
    "training_args": "training arguments",
    **dict.fromkeys(("model_engine", "ds_engine", "deepspeed_engine"), "engine"),
}


# The same for names that mean a library's object only in a job that uses that library.
RECEIVER_NAMES_BY_FRAMEWORK = {
    "lightning": {"trainer": "lightning trainer", "model": "", "engine": ""},
    "transformers": {"trainer": "transformers trainer"},
    "deepspeed": {"model": "engine", "engine": "engine"},
}


# A flag or an attribute by which a script provides for a sharded model.
SHARDING_NAME = re.compile(r"deepspeed|fsdp|zero_?(3|stage)", re.IGNORECASE)


# A function that computes the loss, and so is differentiable.
LOSS_FUNCTION_NAME = re.compile(r"(^|_)(criterion|loss_?(fn|fct|func|function))$")


# A function or method whose result has a graph, whatever it is given.
LOSS_METHOD_NAME = re.compile(r"(^|_)(criterion|loss|losses|loss_?(fn|fct|func|function))$")


# A class whose `forward` gives the loss of each step.
LOSS_CLASS_NAME = re.compile(r"(Loss|Criterion)$")


# A model that is trained. Those that are usually frozen or run without gradients are left out.
TRAINED_MODEL_NAME = re.compile(r"^_?(ddp_|student_|policy_)?(model|net|network|actor|critic|generator|discriminator)$")


# A method that a trainer calls for each batch, to back-propagate what it returns.
STEP_METHOD_NAME = re.compile(r"^_?(train(ing)?_step|compute_objectives|(compute|get|calc|calculate)_loss(es)?)$")


# A function that evaluates a model.
EVALUATION_NAME = re.compile(
    r"(?!.*train)(.*_)?(eval(uat(e|ion|or))?|val(id(at(e|ion))?)?|test(ing)?|predict(ions?)?|infer(ence)?)($|_|\d)",
    re.IGNORECASE,
)


# A decorator or context manager that turns autograd off.
GRAD_SWITCH_NAME = re.compile(r"(^|[._]|no)grad($|_)|inference", re.IGNORECASE)


# A module that holds a model's token embeddings.
EMBEDDING_NAME = re.compile(r"emb|wte")


# An option that may mean gradient checkpointing or a saved checkpoint, so that only its help can tell.
VAGUE_CHECKPOINTING_OPTION_NAME = re.compile(r"(use|enable|with)_(checkpoint(ing)?|ckpt|cp)|checkpointing")


# A variable or flag that tells whether ZeRO-3 is on.
ZERO_STAGE_NAME = re.compile(r"zero_?(3|stage|opt)|deepspeed|stage|distributed_type|(^|_)ds_", re.IGNORECASE)


# A variable, flag, function or file that has to do with a checkpoint.
CHECKPOINT_NAME = re.compile(r"ckpt|checkpoint|snapshot|resum|restor|state_?dict", re.IGNORECASE)


# A parameter or a setting that holds a device.
DEVICE_NAME = re.compile(r"device")


# A file that a test runner imports.
TEST_FILE_PATH = re.compile(r"(^|/)(tests?|testing)/|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")


# What the keys of any training config end in.
TRAINING_WORDS = (
    *("lr", "lr0", "learning_rate", "batch_size", "epoch", "epochs", "max_steps", "warmup_steps", "weight_decay"),
    *("optimizer", "scheduler", "precision", "strategy", "num_workers", "accumulation_steps", "momentum"),
)


# A key that starts so stands in for a comment, which JSON lacks, and may be repeated.
REMARK_KEYS = ("_comment", "__comment", "comment", "//", "#")


# A file with this in its name is filled in before it is parsed.
TEMPLATE_FILE_WORD = "template"


# A key that decides how a job is spread over devices. Variants that change one are followed first.
HARDWARE_KEY = re.compile(r"device|gpu|node|strategy|accelerator|distributed|ddp|fsdp|deepspeed|world_size|precision")


# A key that decides which code runs. Variants that change one are followed next.
CODE_KEY = re.compile(r"_target_|class_path|target|type|method|model|arch|trainer")


# Hydra groups that are left out of the defaults list, and added with `+`.
ADDED_CONFIG_GROUPS = ("experiment",)


# A flag, or an override of a Hydra group, whose value may change any setting.
CONFIG_CHOICE = r"(?:-c|--(?:config|cfg|base)[\w-]*)[ =]|\+*(?:experiment|trainer)="


# A flag whose JSON or YAML file holds something other than further flags.
FLAG_OF_ANOTHER_FILE = re.compile(r"^-.*(deepspeed|ds[-_]|fsdp|data|train|valid|eval|test|model|vocab)")


# A flag that splits the model, so that fewer ranks than are started get data of their own.
MODEL_PARALLEL_FLAG = re.compile(r"--.*(parallel|pipe|stages|(\b|_)[mtps]p(\b|_))")


# Objects whose `config` attribute is the script's own, and not one that a framework holds.
OWN_CONFIG_HOLDERS = ("self", "args", "cfg")


# A module's text, where its top level puts something in a registry.
REGISTERS_ON_IMPORT = re.compile(r"^@[\w.]*regist|^[\w.]*regist[\w.]*\(", re.IGNORECASE | re.MULTILINE)


# A module's text, where its top level may do more than define things, so that its import cannot wait.
ACTS_ON_IMPORT = re.compile(
    r"^(?!from |import |def |class )[\w@].*(?:regist|cuda|environ)", re.MULTILINE | re.IGNORECASE
)

# An option's help, where it says that the option does nothing.
DISOWNING_HELP = re.compile(
    r"deprecated|unused|not (yet )?(used|supported|implemented)|ignored|no effect|compatib", re.I
)
# An option's help, where it promises gradient checkpointing.
CHECKPOINTING_HELP = re.compile(r"(gradient|activation)s? check-?point", re.I)
