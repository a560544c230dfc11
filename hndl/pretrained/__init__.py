"""What stands behind the `pretrained` operator. transformers, timm and the Hub client are imported only when needed."""
