"""DirectML on Linux: a private Wine, a Windows Python and a bridge from Direct3D 12 to Vulkan."""
