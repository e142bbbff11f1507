"""What `oxinb setup` adds apart from the user's environment: Windows ML's runtime, and the WebGPU provider."""
