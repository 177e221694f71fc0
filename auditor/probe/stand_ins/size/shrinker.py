"""Decides, for each outermost call that builds a model, whether it gets other arguments."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ...pretrained import Load
from ...state import Probe
from .budget import most_parameters
from .calls import Call
from .logits import Logits
from .marks import mark
from .plans import Plan, plan_for
from .trials import Trials, give_up


class _PerThread(threading.local):
    # Inside a call whose model is known to fit, so that the calls for its parts need no look.
    is_settled = False
    # The model that is being built too large, unless its parts can be made small.
    too_large: Plan | None = None
    # The `id` of the module that was created last.
    newest = 0


class Shrinker:
    def __init__(self, probe: Probe, logits: Logits) -> None:
        self._probe, self._logits = probe, logits
        self._trials = Trials(probe)
        self._plans: dict[object, Plan | None] = {}
        self.most_parameters = most_parameters(probe.orders)
        self.thread = _PerThread()
        # The plans that were carried out.
        self.shrunk: list[Plan] = []

    @property
    def is_looking(self) -> bool:
        return not self.thread.is_settled and not self._trials.is_one

    def build(self, target: Any, run: Callable[..., Any], args: Any, kwargs: Any, instance: Any = None) -> Any:
        """`run` does what a call of `target` would. It returns the model, or fills in `instance`."""
        plan, outer = None, self.thread.too_large
        if outer and target.__name__ in outer.full.listed:
            return run(*args, **kwargs)
        with self._probe.journal.attempt("see whether a model fits"):
            plan, args, kwargs = self._decide(target, args, kwargs)
        if plan is None:
            return run(*args, **kwargs)
        self.thread.is_settled = plan.small.parameters <= self.most_parameters
        self.thread.too_large = outer or (None if self.thread.is_settled else plan)
        try:
            result = run(*args, **kwargs)
        finally:
            self.thread.is_settled, self.thread.too_large = False, outer
        if plan.changes:
            mark(result if instance is None else instance, plan)
        return result

    def edit_pretrained(self, load: Load) -> None:
        if self.shrinks(load.kind, (load.config, *load.args), load.model_options):
            load.suits_its_weights = False

    def shrinks(self, kind: Any, args: Any, kwargs: Any) -> bool:
        """Before saved weights are read. A config among the arguments is changed at once."""
        if self._trials.is_one:
            # They may take gigabytes. The job's own call comes here too, and is looked at by itself.
            give_up()
        plan = None
        with self._probe.journal.attempt("see whether a model fits"):
            plan, _, _ = self._decide(kind, args, kwargs)
        return bool(plan and plan.changes)

    def _decide(self, target: Any, args: Any, kwargs: Any) -> tuple[Plan | None, Any, Any]:
        call = Call(target, args, kwargs)
        if call.takes_modules or not call.settings:
            return None, args, kwargs
        if (key := call.key) not in self._plans:
            self._plans[key] = self._trials.run(lambda: plan_for(call, self.most_parameters))
        if (plan := self._plans[key]) is None:
            return None, args, kwargs
        # A config that was changed in place may come again.
        if earlier := next((each for each in self.shrunk if each.small.weights == plan.full.weights), None):
            return earlier, args, kwargs
        if plan.edits:
            args, kwargs = call.arguments(plan.edits)
            self._report(plan)
        return plan, args, kwargs

    def _report(self, plan: Plan) -> None:
        self.shrunk.append(plan)
        self._logits.expect(plan.small)
        names: dict[str, list[str]] = {}
        for name, old, new in plan.changes:
            names.setdefault(f"{old:,} to {new:,}", []).append(f"`{name}`")
        changes = "; ".join(f"{', '.join(each)} {change}" for change, each in names.items())
        detail = f"{plan.small.parameters:,} parameters in place of {plan.full.parameters:,} ({changes})"
        # A policy and its reward model may be of one class.
        sizes = list(dict.fromkeys(each.full.parameters for each in self.shrunk if each.name == plan.name))
        number = sizes.index(plan.full.parameters) + 1
        self._probe.stood_in("size", plan.name if number == 1 else f"{plan.name} ({number})", detail)
