"""Plays CartPole with no learning: mctx searches ahead in the env's own model at every step."""

import jax
import jax.numpy as jnp
import mctx

import jaxvec as jv


def search(model, key, states, simulations):
    """Return an action for each of a batch of the model's states."""
    lanes, actions = len(jax.tree.leaves(states)[0]), int(model.action_space.n)
    no_preference = jnp.zeros((lanes, actions))

    def guess_value(key, state):
        """Stand in for a value network: the return of a short random playout."""

        def step(loop, key):
            state, alive = loop
            action_key, step_key = jax.random.split(key)
            action = jax.random.randint(action_key, (), 0, actions)
            state, _, reward, terminated, _, _ = model.step(step_key, state, action)
            return (state, alive & ~terminated), jnp.where(alive, reward, 0)

        return jax.lax.scan(step, (state, True), jax.random.split(key, 30))[1].sum()

    def expand(_, key, action, states):
        step_keys, value_keys = jax.random.split(key, (2, lanes))
        # The model has no autoreset, so a discount of 0 is what closes a branch.
        states, _, reward, terminated, _, _ = jax.vmap(model.step)(step_keys, states, action)
        outcome = mctx.RecurrentFnOutput(
            reward=reward,
            discount=jnp.where(terminated, 0.0, 1.0),
            prior_logits=no_preference,
            value=jax.vmap(guess_value)(value_keys, states),
        )
        return outcome, states

    root = mctx.RootFnOutput(prior_logits=no_preference, value=jnp.zeros(lanes), embedding=states)
    tree = mctx.muzero_policy(
        None, key, root, expand, simulations, dirichlet_fraction=0.0
    ).search_tree
    return tree.summary().qvalues.argmax(1)


def main(steps=200, simulations=32):
    env = jv.make("CartPole-v1", 8, autoreset="disabled")

    def step(state, key):
        action = search(env.model, key, env.env_state(state), simulations)
        state, ts = env.step(state, action)
        return state, ts.reward

    _, rewards = jax.lax.scan(step, env.reset(0)[0], jax.random.split(jax.random.key(1), steps))
    lasted = rewards.sum(0).mean()
    print(f"The pole stayed up for {lasted:.0f} of {steps} steps, on average.")
    return lasted


if __name__ == "__main__":
    main()
