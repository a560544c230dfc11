"""Estimate the memory that training or running a module takes, by simulating one step without values.

- `settings` checks what the caller asks for, `step` simulates the step, and `estimate` holds the result.
- The module to simulate comes from `torch/plan_memory.py` for a plan, and from `torch/traces/memory.py` for a trace.
"""
