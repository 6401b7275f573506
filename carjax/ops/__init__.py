"""Pure array functions. Images and feature maps are channels-last."""
