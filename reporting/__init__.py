"""Tables, figures and reports, made from result rows."""
