"""The agents that use each transition once."""

from typing import Any, ClassVar

from slstd_agents.agents.q_agent import QAgent, QSettings
from slstd_agents.defaults import ModelTraits, Sizes, tables
from slstd_agents.defaults import one_pass as tuned
from slstd_agents.exploration.bonus import BonusSettings, bonus_chooser
from slstd_agents.learners.learner import Learner
from slstd_agents.learners.online.first_order import QLearningRule
from slstd_agents.learners.online.loop import REWARDED, UPDATES
from slstd_agents.learners.online.one_pass import ControlSettings, OnePassLearner
from slstd_agents.learners.online.rule import UpdateRule
from slstd_agents.learners.online.second_order import KTDRule, SecondOrderRule, SLSTDRule
from slstd_agents.learners.tabular.learner import TableLearner
from slstd_agents.models import MLP, Linear, Model, Nystroem, RandomFeatures, Raw, Table
from slstd_agents.models.model import ValueFunction
from slstd_agents.settings import is_ours


class OnePassAgent(QAgent):
    """An agent that hands each transition, once, to its update `rule`.

    For a rule of your own, subclass the agent whose default model and settings you want, set
    `rule`, and name the `kind` under which it is saved: `class Mine(SLSTDQ, kind="mine")`.
    """

    rule: ClassVar[type[UpdateRule]]
    _declared_rule: ClassVar[type[UpdateRule] | None] = None  # for which the settings were made

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if cls.rule is not cls._declared_rule:
            if not (isinstance(cls.rule, type) and issubclass(cls.rule, UpdateRule)):
                raise TypeError(f"rule must be a subclass of UpdateRule; got {cls.rule!r}")
            cls._declared_rule = cls.rule
            kind = kind or cls.__name__  # loaded as its parent, it would lose the rule
            bonus = [BonusSettings] if issubclass(cls.rule, SecondOrderRule) else []
            groups = cls.rule.Settings, *bonus, ControlSettings, QSettings
            path = f"{cls.__qualname__}.settings_type"  # where pickle finds it
            home = {"__module__": cls.__module__, "__qualname__": path}
            cls.settings_type = type(f"{cls.__name__}Settings", groups, home)
        super().__init_subclass__(kind)

    @property
    def update_rule(self) -> UpdateRule:
        """The agent's instance of its `rule`, with that rule's arrays."""
        if not isinstance(self.learner, OnePassLearner):
            raise AttributeError("on a Table, the agent counts transitions and has no update rule")
        return self.learner.rule

    def table_model(self) -> Model:
        if is_ours(self.rule):
            return Table()
        # One indicator for each state is a table too, and has the features that a rule expects.
        return Linear(Raw()) if self._sizes.observed == 1 else self.default_model(self._sizes)

    def new_table(self, function: ValueFunction) -> Learner:
        if not is_ours(self.rule):
            raise TypeError("a Table has its own learner. For your rule, use Linear(Raw()).")
        if self.rule is not QLearningRule:
            return super().new_table(function)
        rate, delay = self.settings.learning_rate, self.settings.rate_delay
        return TableLearner(function, self.gamma, rate=rate, rate_delay=delay)

    def new_learner(self, function: ValueFunction, seed: int) -> Learner:
        if self.rule is not self._declared_rule:
            raise TypeError("set rule in the body of the class, which takes its settings from it")
        rule = self.rule(function, self.settings, self.gamma)
        learner = OnePassLearner(rule, seed)
        if isinstance(rule, SecondOrderRule) and self.settings.bonus:
            counts = (learner.loop.counts[place : place + 1] for place in (UPDATES, REWARDED))
            matrix, is_root = rule.gain_matrix()
            learner.choose = bonus_chooser(
                function, rule.theta, matrix, is_root, self.settings.bonus, *counts
            )
        return learner


class SLSTDQ(OnePassAgent, kind="slstd-q"):
    """Algorithm 1 of Geist and Pietquin with the optimality operator, on any model.

    It uses each transition once and needs no derivative. A step costs p² for p parameters.
    """

    rule: ClassVar[type[UpdateRule]] = SLSTDRule

    def default_model(self, sizes: Sizes) -> Model:
        return Linear(Nystroem(**tuned.slstd_kernel(sizes)))

    def default_settings(self, model: ModelTraits) -> dict[str, Any]:
        return tuned.slstd(model, self.gamma)


class NeuralLSTD(SLSTDQ, kind="neural-lstd"):
    """`SLSTDQ` with a tanh network as its default model."""

    def default_model(self, sizes: Sizes) -> Model:
        return MLP(**tuned.network(sizes))


class KTDQ(OnePassAgent, kind="ktd-q"):
    """Unscented Kalman temporal differences, in a form that random transitions do not bias."""

    rule: ClassVar[type[UpdateRule]] = KTDRule

    def default_model(self, sizes: Sizes) -> Model:
        return Linear(Nystroem(**tuned.ktd_kernel(sizes)))

    def default_settings(self, model: ModelTraits) -> dict[str, Any]:
        return tuned.ktd(
            model, self.gamma, fixed_point=getattr(self.settings, "fixed_point", False)
        )


class QLearning(OnePassAgent, kind="q-learning"):
    """Q-learning by gradient steps: the first-order baseline, at a cost of p a step."""

    rule: ClassVar[type[UpdateRule]] = QLearningRule
    table_settings: ClassVar = tables.Q_LEARNING

    def default_model(self, sizes: Sizes) -> Model:
        return Linear(RandomFeatures(**tuned.random_features(sizes)))

    def default_settings(self, model: ModelTraits) -> dict[str, Any]:
        return tuned.q_learning(model, self.gamma)
