"""`oxinb.Graph`. `core` adds and checks any node; the operators' methods are thin calls to it."""
