"""The OMOP Common Data Model (CDM), versions 5.3 and 5.4, as a site source."""
