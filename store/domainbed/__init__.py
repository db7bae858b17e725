"""DomainBed's records, from their text to an experiment with result rows."""
