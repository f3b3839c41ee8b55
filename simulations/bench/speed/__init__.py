"""`locum bench speed`: prediction, beside a plain timm script."""
