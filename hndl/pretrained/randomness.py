"""Keep one thread's random draws out of the generator that the process shares."""

from ..isolation.randomness import own_randomness as random_state_kept

__all__ = ["random_state_kept"]
