"""Which model, device, quant or kernel is faster, and whether it is still right."""
