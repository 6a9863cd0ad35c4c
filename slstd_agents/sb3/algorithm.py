"""An agent behind Stable-Baselines3's interface."""

import copy
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any, ClassVar, Self, cast

from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import get_system_info
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_normalize

from slstd_agents.agents import Agent
from slstd_agents.models.acting import Acting
from slstd_agents.rollout import VecEnvRunner, training_in
from slstd_agents.rollout.old_api import explaining_reset
from slstd_agents.rollout.trainer import Trainer
from slstd_agents.sb3 import files
from slstd_agents.sb3.arguments import agent_arguments, require_unchanged
from slstd_agents.settings import checked

_POLICIES = ("MlpPolicy", "MultiInputPolicy")


class Algorithm(BaseAlgorithm):
    """An agent as a Stable-Baselines3 algorithm, which stands where `DQN` or `SAC` would.

    To use an agent class of your own, name it in a subclass:

        class MyAlgorithm(sb3.Algorithm):
            agent_type = MyAgent

    Args:
        policy: "MlpPolicy" or "MultiInputPolicy". Both stand for the agent's default model.
        env: An Env, its id or a VecEnv.
        policy_kwargs: `dict(net_arch=[16])` stands for `model=MLP((16,))`, in a `QAgent`.
        stats_window_size: How many recent episodes the logged means cover.
        tensorboard_log: A folder for TensorBoard's files.
        verbose: 0 prints nothing, and 1 prints the logger's tables.
        seed: Seeds the agent and the env. None leaves the env with its own seed.
        device: Accepted for RL Zoo's sake. The agents run on the CPU.
        **settings: The agent's own: `gamma`, `model` and the rest.

    Attributes:
        agent_type: The class of the agent.
        agent: The agent itself, with `history`, `fit`, and `q_values` or `value`.
        policy: The agent too, for code that calls `model.policy.predict`.
    """

    agent_type: ClassVar[type[Agent]]

    def __init__(
        self,
        policy: str,
        env: GymEnv | str | None,
        *,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: Any = "cpu",
        _agent: Agent | None = None,
        **settings: Any,
    ) -> None:
        if not hasattr(self, "agent_type"):
            raise TypeError(f"{type(self).__name__} must set agent_type to an agent's class")
        checked("policy", policy, str, choices=_POLICIES)
        if env is None and _agent is None:
            raise ValueError(f"env is None. To open a saved model, use {type(self).__name__}.load")
        super().__init__(
            policy=None,  # type: ignore[arg-type]
            env=env,
            learning_rate=0.0,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu",
            support_multi_env=True,
            seed=None if seed is None else checked("seed", seed, int),
        )
        arguments = agent_arguments(self.agent_type, policy_kwargs, settings)
        if _agent is None:
            spaces = self.observation_space, self.action_space
            _agent = self.agent_type(*spaces, seed=seed, **arguments)
        else:
            require_unchanged(_agent, arguments)
        self._adopt(_agent, self.env)
        self._setup_model()

    @property
    def gamma(self) -> float:
        """The agent's discount, which cannot change."""
        return self.agent.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self.agent.gamma = value

    def _adopt(self, agent: Agent, env: VecEnv | None) -> None:
        self._trainer = None if env is None else Trainer(agent, VecEnvRunner(env))
        self.agent = agent
        self.policy = agent  # type: ignore[assignment]
        self.observation_space, self.action_space = agent.observation_space, agent.action_space
        self.env, self._last_obs = env, None
        if env is not None:
            self.n_envs, self._vec_normalize_env = env.num_envs, unwrap_vec_normalize(env)

    def _setup_model(self) -> None:
        self.set_random_seed(self.seed)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self.seed = seed

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        wrapped = BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)
        # SB3 transposes what looks like an image, for its convolutions. `predict` would not.
        is_transposed = isinstance(wrapped, VecTransposeImage) and wrapped is not env
        return wrapped.venv if is_transposed else wrapped  # type: ignore[attr-defined]

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Learn in another env from now on, with any number of copies. It is always reset."""
        self._adopt(self.agent, self._wrap_env(maybe_make_env(env, self.verbose), self.verbose))

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Act and learn for `total_timesteps` transitions over all the envs, and return the model.

        The arguments are those of DQN's `learn`. A callback's rollout ends whenever an episode
        does. The logger writes after every `log_interval` episodes, and at the end.
        """
        if self._trainer is None:
            raise ValueError("there is no env to learn in: pass one to load, or call set_env")
        trainer, runner = self._trainer, self._trainer.runner
        tb_log_name = tb_log_name or type(self).__name__
        total_timesteps = checked("total_timesteps", total_timesteps, int)
        is_watched = callback is not None or progress_bar
        restarts = reset_num_timesteps or self._last_obs is None
        if restarts and self.seed is not None:
            runner.env.seed(trainer.next_seed(self.seed))
        assert isinstance(runner, VecEnvRunner)
        with explaining_reset():
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            if restarts:
                runner.begin(self._last_obs)
                trainer.begin()

        visible = {"self": self, "env": self.env, "tb_log_name": tb_log_name}
        callback.on_training_start(visible | {"total_timesteps": total_timesteps}, {})
        callback.on_rollout_start()
        with trainer, training_in(self.env):
            goes_on = True
            while goes_on and self.num_timesteps < total_timesteps:
                self._last_obs = None  # if the step fails, the next `learn` must reset the env
                ended = trainer.advance()
                self._last_obs = runner.latest["new_obs"]
                self.num_timesteps += runner.num_envs
                if is_watched:
                    goes_on = self._call_back(callback, runner.latest)
                if ended:
                    self._end_episodes(ended, runner.latest, log_interval)
                    callback.on_rollout_end()
                    callback.on_rollout_start()
        callback.on_rollout_end()
        if log_interval:
            self.dump_logs()
        callback.on_training_end()
        return self

    def _call_back(self, callback: BaseCallback, latest: dict[str, Any]) -> bool:
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        callback.update_locals(latest)
        return callback.on_step()

    def _end_episodes(self, count: int, latest: dict[str, Any], log_interval: int | None) -> None:
        self._update_info_buffer(latest["infos"], latest["dones"])
        self._episode_num += count
        if log_interval and self._episode_num % log_interval < count and self.logger.output_formats:
            self.dump_logs()

    def dump_logs(self) -> None:
        """Write DQN's `rollout/` and `time/` values, and the agent's diagnostics under `train/`."""
        seconds = max(time.time_ns() - self.start_time, 1) / 1e9
        record = self.logger.record
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        record("time/time_elapsed", int(seconds), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        if episodes := self.ep_info_buffer:
            record("rollout/ep_rew_mean", fmean([episode["r"] for episode in episodes]))
            record("rollout/ep_len_mean", fmean([episode["l"] for episode in episodes]))
        if self.ep_success_buffer:
            record("rollout/success_rate", fmean(self.ep_success_buffer))
        for name, value in self.agent.diagnostics.items():
            if isinstance(value, int | float):
                record(f"train/{name}", value)
        self.logger.dump(step=self.num_timesteps)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The actions and the state, as in SB3. It is greedy unless `deterministic` is False."""
        return cast(Acting, self.agent).predict(
            observation, state, episode_start, deterministic, action_masks=action_masks
        )

    def greedy_policy(self) -> Callable[..., Any]:
        """The agent's present greedy policy, which later learning does not change."""
        return self.agent.greedy_policy()

    def get_parameters(self) -> dict[str, Any]:
        """A copy of the agent, for `set_parameters`."""
        return {"agent": copy.copy(self.agent)}

    def set_parameters(self, load_path_or_dict: Any, *_: Any, **__: Any) -> None:
        """Go back to the agent of `get_parameters`, or to that in a saved file."""
        if isinstance(load_path_or_dict, dict):
            self._adopt(copy.copy(load_path_or_dict["agent"]), self.env)
        else:
            self._adopt(files.read(load_path_or_dict, self.agent_type, None), self.env)

    def save(self, path: files.Location, exclude: Any = None, include: Any = None) -> None:
        """Write the agent's own file, with no pickle. A path with no suffix gains ".zip"."""
        counts = {"timesteps": self.num_timesteps, "episodes": self._episode_num}
        self.agent.notes["sb3"] = counts | {"seed": self.seed}
        files.write(path, self.agent)

    @classmethod
    def load(
        cls,
        path: files.Location,
        env: GymEnv | str | None = None,
        device: Any = "cpu",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Open a file from `save` or `agent.save`. Pass a function of your own as `model`.

        `custom_objects` stands in for what pickle cannot restore, so here it has no use.
        """
        if print_system_info:
            get_system_info()
        agent = files.read(path, cls.agent_type, kwargs.pop("model", None))
        loaded = cls("MlpPolicy", env, _agent=agent, **kwargs)
        counts = agent.notes.get("sb3", {})
        loaded.num_timesteps = counts.get("timesteps", agent.steps)
        loaded._episode_num = counts.get("episodes", 0)
        if "seed" not in kwargs:
            loaded.seed = counts.get("seed", agent.seed)
        return loaded
