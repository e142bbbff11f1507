"""What each back end takes, refuses and gets wrong, behind one protocol."""
