"""The libraries that construct a checkpoint's module: transformers, timm, and registered providers."""
