"""What the fixes need to restate operators: at another opset, or in simpler ones."""
