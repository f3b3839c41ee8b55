"""The mathematics of CLKM and TIDo: tensors in, tensors out."""
