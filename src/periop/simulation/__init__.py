"""Seeded simulations of hospital records. Their results say nothing about real patients."""
