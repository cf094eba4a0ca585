"""Checks that a test runs in a fresh process, because they need their own environment or may crash."""
