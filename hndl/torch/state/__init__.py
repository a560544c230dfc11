"""A model's parameters and buffers: how they are constructed, listed, initialized, frozen and tied."""
