"""Parsers for numbers and times in locale-dependent notations."""
