"""Entries of the Kedro catalog as source tables. Kedro is imported only when one is named."""
