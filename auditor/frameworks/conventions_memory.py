"""Guesses from the names that people give to their models, losses and options."""

import re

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
