"""Other libraries' learners, as `pgenvs.audit_learner` takes them. Their settings are stock unless one is given."""

import gymnasium as gym
import numpy as np
import torch


def sb3(algorithm, env_id, *, steps, gamma, seed):
    import stable_baselines3

    return getattr(stable_baselines3, algorithm)("MlpPolicy", env_id, gamma=gamma, seed=seed).learn(steps)


def tianshou(env_id, *, steps, gamma, seed):
    from tianshou.algorithm import PPO
    from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.trainer import OnPolicyTrainerParams
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    env, envs = gym.make(env_id), DummyVectorEnv([lambda: gym.make(env_id)] * 8)
    envs.seed(seed)
    nets = [Net(state_shape=env.observation_space.shape, hidden_sizes=[64, 64], activation=torch.nn.Tanh) for _ in "ac"]
    actor = ContinuousActorProbabilistic(preprocess_net=nets[0], action_shape=env.action_space.shape, unbounded=True)
    policy = ProbabilisticActorPolicy(
        actor=actor,
        dist_fn=lambda pair: torch.distributions.Independent(torch.distributions.Normal(*pair), 1),
        action_space=env.action_space,
    )
    ppo = PPO(policy=policy, critic=ContinuousCritic(preprocess_net=nets[1]), optim=AdamOptimizerFactory(), gamma=gamma)
    ppo.run_training(
        OnPolicyTrainerParams(
            training_collector=Collector(ppo, envs, VectorReplayBuffer(512, 8)),
            max_epochs=1,
            epoch_num_steps=steps,
            collection_step_num_env_steps=512,
            update_step_num_repetitions=4,
            batch_size=128,
            verbose=False,
            show_progress=False,
        )
    )
    return lambda x: policy.map_action(actor(x)[0][0].detach().numpy())


def torchrl(env_id, *, steps, gamma, seed):
    from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
    from torchrl.envs import GymWrapper
    from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
    from torchrl.objectives import ClipPPOLoss
    from torchrl.objectives.value import GAE

    torch.manual_seed(seed)
    lanes = gym.make_vec(env_id, 16, autoreset_mode="SameStep")
    envs, (n,), (m,) = GymWrapper(lanes), lanes.single_observation_space.shape, lanes.single_action_space.shape
    envs.set_seed(seed)
    mean = MLP(n, m, num_cells=[64, 64])
    head = TensorDictModule(
        torch.nn.Sequential(mean, AddStateIndependentNormalScale(m)), ["observation"], ["loc", "scale"]
    )
    actor = ProbabilisticActor(
        head,
        ["loc", "scale"],
        distribution_class=IndependentNormal,
        default_interaction_type="random",
        return_log_prob=True,
    )
    critic = ValueOperator(MLP(n, 1, num_cells=[64, 64]), ["observation"])
    advantage = GAE(gamma=gamma, lmbda=0.95, value_network=critic)
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
    optimiser = torch.optim.Adam(loss.parameters(), 1e-3)
    for _ in range(max(steps // 512, 1)):
        with torch.no_grad():
            batch = advantage(envs.rollout(32, actor, break_when_any_done=False)).reshape(-1)
        for rows in torch.randint(len(batch), (16, 128)):
            terms = loss(batch[rows])
            optimiser.zero_grad()
            (terms["loss_objective"] + terms["loss_critic"]).backward()
            optimiser.step()
    return mean


def skrl(env_id, *, steps, gamma, seed, **settings):
    from skrl.agents.torch.ppo import PPO, PPO_CFG
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.memories.torch import RandomMemory
    from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils import set_seed

    set_seed(seed)
    env = wrap_env(gym.make(env_id), verbose=False)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": "cpu"}

    class Net(Model):
        def __init__(self, outputs):
            Model.__init__(self, **spaces)
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(self.num_observations, 64), torch.nn.Tanh(), torch.nn.Linear(64, outputs)
            )
            self.log_std = torch.nn.Parameter(torch.zeros(outputs))

        def compute(self, inputs, role):
            return self.layers(inputs["observations"]), {"log_std": self.log_std}

    class Actor(GaussianMixin, Net):
        def __init__(self):
            Net.__init__(self, env.action_space.shape[0])
            GaussianMixin.__init__(self)

    class Critic(DeterministicMixin, Net):
        def __init__(self):
            Net.__init__(self, 1)
            DeterministicMixin.__init__(self)

    silent = {"write_interval": 0, "checkpoint_interval": 0}
    config = PPO_CFG(rollouts=256, discount_factor=gamma, experiment=silent, **settings)
    models = {"policy": Actor(), "value": Critic()}
    agent = PPO(models=models, memory=RandomMemory(memory_size=256, device="cpu"), cfg=config, **spaces)
    SequentialTrainer(
        env=env, agents=agent, cfg={"timesteps": steps, "headless": True, "disable_progressbar": True}
    ).train()
    return models["policy"].layers
