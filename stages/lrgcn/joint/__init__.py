"""Joint training: long-range convolution, distillation and the M-step."""
