"""Self-contained HTML reports, built with `html_report.Report`."""
