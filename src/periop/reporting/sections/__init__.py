"""One module per report section. `periop.reporting.section_order` sets their order."""
