"""What the fixes need to change the types that nodes compute in."""
