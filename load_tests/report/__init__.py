"""Results for people: a table, a page, and a comparison. See docs/load-reports.md."""
