"""Plug-in providers, such as WebGPU. One needs only its library and its name."""
