"""TorchRL's PPO on the native vector env. Its policy is linear, so its gap is exact."""

import sys

import gymnasium as gym
import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import pgenvs

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)  # Observations are float64.
envs = GymWrapper(gym.make_vec("pgenvs/LQR-v0", 16, autoreset_mode="SameStep"))
envs.set_seed(0)

linear = torch.nn.Linear(4, 2, bias=False)
torch.nn.init.zeros_(linear.weight)
actor = ProbabilisticActor(
    TensorDictModule(linear, ["observation"], ["loc"]),
    in_keys=["loc"],
    distribution_class=IndependentNormal,
    distribution_kwargs={"scale": torch.full((2,), 0.3)},
    default_interaction_type="random",
    return_log_prob=True,
)
critic = ValueOperator(MLP(4, 1, num_cells=[64, 64], activation_class=torch.nn.ReLU), ["observation"])
advantage = GAE(gamma=0.95, lmbda=0.8, value_network=critic)
loss = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
optimiser = torch.optim.Adam(loss.parameters(), 2e-3)

for _ in range(10 if "--quick" in sys.argv else 60):
    with torch.no_grad():
        batch = advantage(envs.rollout(100, actor)).reshape(-1)
    for rows in torch.randint(len(batch), (40, 200)):
        terms = loss(batch[rows])
        optimiser.zero_grad()
        (terms["loss_objective"] + terms["loss_critic"]).backward()
        optimiser.step()
print(f"exact gap {pgenvs.optimality_gap('pgenvs/LQR-v0', -linear.weight.detach().numpy()).gap:.2%}")
