from tests.inference.scoring_fixtures import scoring_site  # noqa: F401
