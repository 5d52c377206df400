"""Solve the 4×3 grid world by value iteration and by policy iteration, then with a higher step cost."""

from lossyloop.mdp import GridWorld, policy_iteration, value_iteration

world = GridWorld()
for name, solve in (("Value iteration", value_iteration), ("Policy iteration", policy_iteration)):
    solution = solve(world)
    print(f"{name}, {len(solution.history)} iterations\n{world.draw(solution)}\n")

high_cost_world = GridWorld(step_reward=-2.0)
print("At -2 per step, even the negative terminal state is better than continuing")
print(high_cost_world.draw(policy_iteration(high_cost_world)))
