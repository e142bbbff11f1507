"""Each module has one `FIX`. `oxinb.fixes.catalogue` says in which order they are combined."""
