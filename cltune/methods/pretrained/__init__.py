"""Methods that build on a frozen, pretrained backbone."""
